/* contrib/amcheck/amcheck--1.5--1.5.1.sql */

\echo Use "ALTER EXTENSION amcheck UPDATE TO '1.5.1'" to load this file. \quit

CREATE FUNCTION verify_zheap(relation regclass,
    on_error_stop bool DEFAULT false,
    check_toast bool DEFAULT false,
    skip text DEFAULT 'none',
    startblock int8 DEFAULT NULL,
    endblock int8 DEFAULT NULL,
    OUT blkno int8,
    OUT offnum int4,
    OUT attnum int4,
    OUT msg text)
RETURNS SETOF record
AS 'MODULE_PATHNAME'
LANGUAGE C;

-- It reads any table, and its messages tell something of the contents.
REVOKE ALL ON FUNCTION verify_zheap FROM PUBLIC;
