/* contrib/zheap_inspect/zheap_inspect--1.0.sql */

\echo Use "CREATE EXTENSION zheap_inspect" to load this file. \quit

-- A parallel worker cannot read the leader's temporary tables.

CREATE FUNCTION zheap_page_items(rel regclass, blkno int8,
    OUT lp int4,
    OUT lp_state text,
    OUT lp_off int4,
    OUT lp_len int4,
    OUT writer text,
    OUT writer_slot int4,
    OUT deleted bool,
    OUT locker_slot int4,
    OUT lock_mode text,
    OUT row_len int4,
    OUT natts int4,
    OUT flags text[],
    OUT data bytea)
RETURNS SETOF record
AS 'MODULE_PATHNAME'
LANGUAGE C STRICT PARALLEL RESTRICTED;

CREATE FUNCTION zheap_page_slots(rel regclass, blkno int8,
    OUT slot int4,
    OUT kind text,
    OUT xid xid8,
    OUT undo int8,
    OUT multixact xid,
    OUT data_block int8,
    OUT tpd_block int8)
RETURNS SETOF record
AS 'MODULE_PATHNAME'
LANGUAGE C STRICT PARALLEL RESTRICTED;

CREATE FUNCTION undo_segments(
    OUT segment int8,
    OUT path text,
    OUT logged bool,
    OUT open bool)
RETURNS SETOF record
AS 'MODULE_PATHNAME'
LANGUAGE C PARALLEL SAFE;

CREATE FUNCTION undo_records(only_segment int8 DEFAULT NULL,
    OUT address int8,
    OUT segment int8,
    OUT xid xid8,
    OUT rmgr text,
    OUT reltablespace oid,
    OUT reldatabase oid,
    OUT relfilenode oid,
    OUT blkno int8,
    OUT type text,
    OUT flags text[],
    OUT lp int4,
    OUT change int8,
    OUT cid int8,
    OUT previous int8,
    OUT previous_writer xid8,
    OUT body bytea)
RETURNS SETOF record
AS 'MODULE_PATHNAME'
LANGUAGE C PARALLEL SAFE;

-- They show rows regardless of table privileges and snapshots.
REVOKE ALL ON FUNCTION zheap_page_items, zheap_page_slots, undo_segments, undo_records
    FROM PUBLIC;
