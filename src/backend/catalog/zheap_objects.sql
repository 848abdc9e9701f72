/*
 * zheap_objects.sql
 *	  The access methods, functions and views that zheap adds to each database.
 *
 * initdb and pg_enable_zheap run this, as one transaction of the bootstrap
 * superuser; see access/zheap/zheap_enable.c.  It must do no harm where it, or
 * an earlier release's copy, has run before.  So a view can only gain columns
 * at its end, and a function whose result changes needs a new name.
 *
 * src/backend/catalog/zheap_objects.sql
 */

-- The access methods

CREATE OR REPLACE FUNCTION zheap_tableam_handler(internal) RETURNS table_am_handler
    LANGUAGE internal STRICT PARALLEL SAFE AS 'zheap_tableam_handler';
COMMENT ON FUNCTION zheap_tableam_handler IS 'zheap table access method handler';

-- Its OID is ZHEAP_TABLE_AM_OID.
INSERT INTO pg_am
    SELECT 8700, 'zheap', 'zheap_tableam_handler'::regproc, 't'
    WHERE NOT EXISTS (SELECT FROM pg_am WHERE oid = 8700);
COMMENT ON ACCESS METHOD zheap IS 'zheap table access method';

CREATE OR REPLACE FUNCTION zedstore_tableam_handler(internal) RETURNS table_am_handler
    LANGUAGE internal STRICT PARALLEL SAFE AS 'zedstore_tableam_handler';
COMMENT ON FUNCTION zedstore_tableam_handler IS 'zedstore table access method handler';

-- Its OID is ZEDSTORE_TABLE_AM_OID.
INSERT INTO pg_am
    SELECT 8699, 'zedstore', 'zedstore_tableam_handler'::regproc, 't'
    WHERE NOT EXISTS (SELECT FROM pg_am WHERE oid = 8699);
COMMENT ON ACCESS METHOD zedstore IS 'zedstore table access method';


-- Undo and rollbacks

CREATE OR REPLACE FUNCTION pg_stat_get_undo(
    OUT live_bytes int8, OUT disk_bytes int8, OUT closed_bytes int8,
    OUT written_bytes int8, OUT discarded_bytes int8, OUT horizon xid8,
    OUT horizon_age int8, OUT live_since timestamptz, OUT readers_given_up int8)
    LANGUAGE internal STRICT PARALLEL RESTRICTED AS 'pg_stat_get_undo';
COMMENT ON FUNCTION pg_stat_get_undo IS 'statistics: size and age of undo';

CREATE OR REPLACE FUNCTION pg_stat_get_undo_oldest_time() RETURNS timestamptz
    LANGUAGE internal STRICT PARALLEL RESTRICTED AS 'pg_stat_get_undo_oldest_time';
COMMENT ON FUNCTION pg_stat_get_undo_oldest_time IS 'statistics: oldest time that can be read';

CREATE OR REPLACE FUNCTION pg_stat_get_undo_retained_bytes() RETURNS int8
    LANGUAGE internal STRICT PARALLEL RESTRICTED AS 'pg_stat_get_undo_retained_bytes';
COMMENT ON FUNCTION pg_stat_get_undo_retained_bytes IS 'statistics: undo that only the past needs';

CREATE OR REPLACE VIEW pg_stat_undo AS
    SELECT
            *,
            pg_stat_get_undo_oldest_time() AS oldest_time,
            pg_stat_get_undo_retained_bytes() AS retained_bytes
    FROM pg_stat_get_undo();

CREATE OR REPLACE FUNCTION pg_stat_get_undo_holders(
    OUT kind text, OUT pid int4, OUT slot_name text, OUT datid oid,
    OUT usesysid oid, OUT xid xid8, OUT xmin xid8, OUT age int8,
    OUT since timestamptz, OUT held_bytes int8, OUT own_bytes int8,
    OUT given_up bool)
    RETURNS SETOF record ROWS 100
    LANGUAGE internal STRICT PARALLEL RESTRICTED AS 'pg_stat_get_undo_holders';
COMMENT ON FUNCTION pg_stat_get_undo_holders IS 'statistics: who holds undo back';

CREATE OR REPLACE VIEW pg_stat_undo_holders AS
    SELECT
            H.kind,
            H.pid,
            COALESCE(H.slot_name, P.gid, A.application_name) AS name,
            D.datname,
            U.rolname AS usename,
            H.xid,
            H.xmin AS snapshot_xmin,
            H.age,
            COALESCE(A.xact_start, P.prepared, H.since) AS since,
            H.held_bytes,
            H.own_bytes,
            H.given_up
    FROM pg_stat_get_undo_holders() AS H
        LEFT JOIN pg_stat_get_activity(NULL) AS A
            ON (H.kind IN ('session', 'standby') AND A.pid = H.pid)
        LEFT JOIN pg_prepared_xact() AS P
            ON (H.kind = 'prepared transaction' AND P.transaction = xid(H.xid))
        LEFT JOIN pg_database AS D ON (D.oid = H.datid)
        LEFT JOIN pg_authid AS U ON (U.oid = H.usesysid);

CREATE OR REPLACE FUNCTION pg_stat_get_rollbacks(
    OUT xid xid8, OUT pid int4, OUT phase text, OUT bytes_total int8,
    OUT bytes_done int8, OUT failures int4, OUT retry_at timestamptz,
    OUT last_error text)
    RETURNS SETOF record ROWS 10
    LANGUAGE internal STRICT PARALLEL RESTRICTED AS 'pg_stat_get_rollbacks';
COMMENT ON FUNCTION pg_stat_get_rollbacks IS 'statistics: pending and running rollbacks';

CREATE OR REPLACE VIEW pg_stat_progress_rollback AS
    SELECT * FROM pg_stat_get_rollbacks();

CREATE OR REPLACE FUNCTION pg_finish_rollbacks() RETURNS void
    LANGUAGE internal STRICT AS 'pg_finish_rollbacks';
COMMENT ON FUNCTION pg_finish_rollbacks IS 'do all pending rollbacks now';


-- Time travel

-- Its OID is ROLE_PG_READ_PAST.  All databases share it.
INSERT INTO pg_authid
    SELECT 8698, 'pg_read_past', false, true, false, false, false, false, false, -1
    WHERE NOT EXISTS (SELECT FROM pg_authid WHERE oid = 8698);

CREATE OR REPLACE FUNCTION undo_changes(row_type anyelement, since timestamptz, until timestamptz DEFAULT NULL,
    OUT xid xid8, OUT committed timestamptz, OUT action text, OUT before anyelement, OUT after anyelement)
    RETURNS SETOF record
    LANGUAGE internal PARALLEL RESTRICTED AS 'undo_changes';
COMMENT ON FUNCTION undo_changes IS 'committed changes of a table''s rows';

CREATE OR REPLACE FUNCTION undo_take_back(xid xid8, partial bool DEFAULT false) RETURNS int8
    LANGUAGE internal STRICT AS 'undo_take_back';
COMMENT ON FUNCTION undo_take_back IS 'reverse a committed transaction';

CREATE OR REPLACE FUNCTION undo_forget() RETURNS void
    LANGUAGE internal STRICT AS 'undo_forget';
COMMENT ON FUNCTION undo_forget IS 'drop the past of all tables';


-- Rewrites; the parameters are in commands/online_internal.h

CREATE OR REPLACE FUNCTION pg_stat_get_captured_changes(pid int4) RETURNS int8
    LANGUAGE internal STRICT PARALLEL RESTRICTED AS 'pg_stat_get_captured_changes';
COMMENT ON FUNCTION pg_stat_get_captured_changes IS 'statistics: rows changed during a concurrent rewrite';

CREATE OR REPLACE VIEW pg_stat_progress_rewrite AS
    SELECT
            S.pid,
            S.datid,
            D.datname,
            S.relid,
            A.amname AS engine,
            (ARRAY['waiting for writers', 'copying rows', 'building indexes', 'applying changes',
                   'waiting for readers', 'acquiring lock', 'swapping files'])[S.param9] AS phase,
            S.param6 AS blocks_total,
            S.param7 AS blocks_scanned,
            S.param5 AS rows_copied,
            S.param8 AS indexes_built,
            S.param18 AS changes_applied,
            greatest(pg_stat_get_captured_changes(S.pid) - S.param18, 0) AS changes_pending,
            S.param19 AS lock_tries,
            nullif(S.param20, 0)::int4 AS waiting_for_pid
    FROM pg_stat_get_progress_info('CLUSTER') AS S
        LEFT JOIN pg_database AS D ON (D.oid = S.datid)
        LEFT JOIN pg_am AS A ON (A.oid = S.param14)
    WHERE S.param9 <> 0;


-- Updates in place

CREATE OR REPLACE FUNCTION pg_stat_get_tuples_updated_in_place(oid) RETURNS int8
    LANGUAGE internal STABLE STRICT PARALLEL RESTRICTED AS 'pg_stat_get_tuples_updated_in_place';
COMMENT ON FUNCTION pg_stat_get_tuples_updated_in_place IS
    'statistics: number of tuples updated in place';

CREATE OR REPLACE FUNCTION pg_stat_get_tuples_moved_no_room(oid) RETURNS int8
    LANGUAGE internal STABLE STRICT PARALLEL RESTRICTED AS 'pg_stat_get_tuples_moved_no_room';
COMMENT ON FUNCTION pg_stat_get_tuples_moved_no_room IS
    'statistics: number of tuples moved for lack of room';

CREATE OR REPLACE FUNCTION pg_stat_get_tuples_moved_non_btree(oid) RETURNS int8
    LANGUAGE internal STABLE STRICT PARALLEL RESTRICTED AS 'pg_stat_get_tuples_moved_non_btree';
COMMENT ON FUNCTION pg_stat_get_tuples_moved_non_btree IS
    'statistics: number of tuples moved for a non-btree index';

CREATE OR REPLACE FUNCTION pg_stat_get_tuples_moved_other(oid) RETURNS int8
    LANGUAGE internal STABLE STRICT PARALLEL RESTRICTED AS 'pg_stat_get_tuples_moved_other';
COMMENT ON FUNCTION pg_stat_get_tuples_moved_other IS
    'statistics: number of tuples moved for other reasons';

CREATE OR REPLACE VIEW pg_stat_table_updates AS
    SELECT
            C.oid AS relid,
            N.nspname AS schemaname,
            C.relname AS relname,
            A.amname AS amname,
            pg_stat_get_tuples_updated(C.oid) AS n_tup_upd,
            pg_stat_get_tuples_updated_in_place(C.oid) AS n_tup_in_place,
            pg_stat_get_tuples_moved_no_room(C.oid) AS n_tup_moved_no_room,
            pg_stat_get_tuples_moved_non_btree(C.oid) AS n_tup_moved_non_btree,
            pg_stat_get_tuples_moved_other(C.oid) AS n_tup_moved_other
    FROM pg_class C
         JOIN pg_am A ON (A.oid = C.relam)
         LEFT JOIN pg_namespace N ON (N.oid = C.relnamespace)
    WHERE C.relkind IN ('r', 'm');


-- How zedstore tables are stored

CREATE OR REPLACE FUNCTION pg_zedstore_columns(relation regclass,
    OUT attnum int2, OUT attname name, OUT encoding text, OUT chunks int8,
    OUT stored_bytes int8, OUT raw_bytes int8)
    RETURNS SETOF record ROWS 20
    LANGUAGE internal STRICT PARALLEL RESTRICTED AS 'pg_zedstore_columns';
COMMENT ON FUNCTION pg_zedstore_columns IS 'encoding and size of each column of a zedstore table';

CREATE OR REPLACE FUNCTION pg_zedstore_column_pages(relation regclass, attname name,
    OUT first_block int8, OUT page int8, OUT shared bool)
    RETURNS SETOF record
    LANGUAGE internal STRICT PARALLEL RESTRICTED AS 'pg_zedstore_column_pages';
COMMENT ON FUNCTION pg_zedstore_column_pages IS 'where in its file a column of a zedstore table is';

CREATE OR REPLACE FUNCTION pg_zedstore_rows(relation regclass,
    OUT packed_rows int8, OUT unpacked_rows int8, OUT changed_rows int8, OUT groups int8,
    OUT row_pages int8, OUT free_pages int8)
    LANGUAGE internal STRICT PARALLEL RESTRICTED AS 'pg_zedstore_rows';
COMMENT ON FUNCTION pg_zedstore_rows IS 'how much of a zedstore table is packed';

CREATE OR REPLACE VIEW pg_stat_zedstore AS
    SELECT
            C.oid AS relid,
            N.nspname AS schemaname,
            C.relname AS relname,
            R.*
    FROM pg_class C
         LEFT JOIN pg_namespace N ON (N.oid = C.relnamespace)
         CROSS JOIN LATERAL pg_zedstore_rows(C.oid) R
    WHERE C.relam = 8699 AND C.relkind IN ('r', 'm');


-- Which tables to convert; doc/choosing.md explains the columns and the rules

CREATE OR REPLACE FUNCTION pg_index_moves_rows(regclass) RETURNS bool
    LANGUAGE internal STABLE STRICT PARALLEL RESTRICTED AS 'pg_index_moves_rows';
COMMENT ON FUNCTION pg_index_moves_rows IS
    'would an update of the index''s columns move a row of a zheap table?';

CREATE OR REPLACE VIEW pg_stat_engine_advice AS
    SELECT
            U.relid,
            U.schemaname,
            U.relname,
            U.amname,
            V.advice[1]::name AS advised_amname,
            V.advice[2] AS reason,
            F.updates_per_row,
            F.dead_share,
            F.in_place_share,
            F.table_bytes,
            F.expected_bytes
    FROM pg_stat_table_updates U
        JOIN pg_class C ON (C.oid = U.relid)
        CROSS JOIN LATERAL (
            SELECT greatest(pg_stat_get_live_tuples(C.oid), 1)::float8 AS live,
                   pg_stat_get_dead_tuples(C.oid) AS dead,
                   pg_stat_get_tuples_deleted(C.oid) AS deleted,
                   pg_stat_get_tuples_returned(C.oid) AS scanned,
                   pg_stat_get_tuples_fetched(C.oid) AS fetched,
                   pg_stat_get_tuples_hot_updated(C.oid) AS hot,
                   pg_stat_get_tuples_newpage_updated(C.oid) AS newpage,
                   current_setting('block_size')::int8 AS page) S
        CROSS JOIN LATERAL (
            SELECT coalesce(min(option_value) FILTER (WHERE option_name = 'fillfactor')::float8,
                            100) AS fillfactor,
                   min(option_value) FILTER (WHERE option_name = 'user_catalog_table')::bool
                       AS is_catalog
            FROM pg_options_to_table(C.reloptions)) O
        CROSS JOIN LATERAL (
            SELECT min(indexrelid::regclass::text) FILTER (WHERE moves) AS moving,
                   bool_or(moves IS NULL) AS locked,
                   coalesce(sum(pg_stat_get_tuples_fetched(indexrelid)), 0) AS fetched
            FROM pg_index, pg_index_moves_rows(indexrelid) AS moves
            WHERE indrelid = C.oid) I
        -- A zheap row: line pointer, header and xmin, perhaps a null bitmap, and no padding
        CROSS JOIN LATERAL (
            SELECT CASE WHEN bool_and(K.absent OR coalesce(T.avg_width, K.fixed) IS NOT NULL)
                             IS NOT FALSE THEN
                       4 + 5 + 4 +
                       coalesce(sum(coalesce((1 - T.null_frac) * T.avg_width, K.fixed))
                                    FILTER (WHERE NOT K.absent), 0) +
                       (count(*) + 7) / 8 *
                           least(sum(CASE WHEN K.absent THEN 1 ELSE coalesce(T.null_frac, 0) END), 1)
                   END AS width,
                   min(A.attname) FILTER (WHERE A.attstattarget = 0 AND A.attlen < 0 AND NOT K.absent)
                       AS skipped
            FROM pg_attribute A
                CROSS JOIN LATERAL (
                    SELECT A.attisdropped OR A.attgenerated = 'v' AS absent,
                           -- ANALYZE may skip a column whose type gives its width
                           CASE WHEN A.attstattarget = 0 AND A.attlen > 0 THEN A.attlen END AS fixed) K
                LEFT JOIN pg_stats T ON (T.schemaname = U.schemaname AND T.tablename = U.relname AND
                                         T.attname = A.attname AND NOT T.inherited)
            WHERE A.attrelid = C.oid AND A.attnum > 0) W
        CROSS JOIN LATERAL (
            SELECT U.n_tup_upd / S.live AS updates_per_row,
                   S.dead / (S.live + S.dead) AS dead_share,
                   CASE WHEN U.n_tup_upd = 0 THEN NULL
                        WHEN U.amname <> 'heap' THEN U.n_tup_in_place / U.n_tup_upd::float8
                        WHEN I.locked THEN NULL
                        WHEN I.moving IS NULL THEN 1
                        -- Of the updates that had room on their page, those that changed no index
                        WHEN U.n_tup_upd - S.newpage >= 100 THEN S.hot / (U.n_tup_upd - S.newpage)::float8
                   END AS in_place_share,
                   C.relpages * S.page AS table_bytes,
                   -- A page's header and special space take 136 bytes
                   CASE WHEN C.reltuples = 0 THEN 0
                        WHEN C.reltuples > 0 AND W.width IS NOT NULL THEN
                            S.page * ceil(C.reltuples / least(509, greatest(1, floor(
                                (S.page * O.fillfactor / 100 - 136) / W.width))))::int8
                   END AS expected_bytes) F
        CROSS JOIN LATERAL (
            SELECT CASE
                WHEN O.is_catalog THEN
                    ARRAY['heap', 'only heap supports user_catalog_table']
                WHEN EXISTS (SELECT FROM pg_depend
                             WHERE classid = 'pg_class'::regclass AND objid = C.oid AND deptype = 'e') THEN
                    ARRAY[U.amname::text, 'it belongs to an extension, whose code may depend on its engine']
                WHEN I.locked THEN
                    ARRAY[U.amname::text, 'one of its indexes is locked; ask again later']
                WHEN F.table_bytes >= 67108864 AND U.n_tup_upd + S.deleted <= 0.01 * S.live AND
                     S.scanned >= 10 * greatest(S.live, C.reltuples, S.fetched + I.fetched) THEN
                    ARRAY['zedstore', 'it is large, seldom changed, and read by sequential scans']
                WHEN U.amname = 'zedstore' AND F.updates_per_row < 0.1 AND S.deleted < S.live THEN
                    ARRAY['zedstore', 'few of its rows change']
                WHEN U.n_tup_upd >= 1000 AND F.in_place_share IS NULL THEN
                    ARRAY[U.amname::text, format('it is not known whether updates change an index such as %s',
                                                 I.moving)]
                WHEN U.n_tup_upd >= 1000 AND F.in_place_share < 0.5 AND I.moving IS NOT NULL THEN
                    ARRAY['heap', format('an index such as %s may keep most updates from being in place',
                                         I.moving)]
                WHEN U.n_tup_upd >= 1000 AND F.updates_per_row >= 0.1 AND U.amname = 'zedstore' THEN
                    ARRAY['zheap', 'it is often updated, and updated rows must be unpacked and packed again']
                WHEN U.n_tup_upd >= 1000 AND F.updates_per_row >= 0.1 AND F.in_place_share >= 0.5 THEN
                    ARRAY['zheap', 'it is often updated, and updates in place leave no dead rows']
                WHEN I.moving IS NULL AND S.deleted >= 1000 AND
                     (S.deleted >= S.live OR F.dead_share >= 0.2) THEN
                    ARRAY['zheap', 'its rows come and go, and zheap reuses their space without VACUUM']
                WHEN F.expected_bytes IS NULL AND W.skipped IS NOT NULL THEN
                    ARRAY[U.amname::text, format('its size is not known, since ANALYZE skips column %I',
                                                 W.skipped)]
                WHEN F.expected_bytes IS NULL THEN
                    ARRAY[U.amname::text, 'its statistics are missing or not yours to read; run ANALYZE']
                WHEN U.amname = 'heap' AND F.table_bytes >= 1048576 AND
                     F.expected_bytes <= 0.9 * F.table_bytes THEN
                    ARRAY['zheap', format('it would be %s%% smaller',
                                          100 - 100 * F.expected_bytes / F.table_bytes)]
                ELSE
                    ARRAY[U.amname::text, 'a change would gain little']
            END AS advice) V
    WHERE U.amname IN ('heap', 'zheap', 'zedstore') AND C.relpersistence <> 't' AND C.oid >= 16384;


-- Privileges.  Only new objects get them, so that a DBA's changes stay, and
-- pg_init_privs keeps them out of dumps.  Default privileges must not apply.

UPDATE pg_class
    SET relacl = acldefault('r', 10) || makeaclitem(0, 10, 'SELECT', false)
    WHERE oid BETWEEN 8701 AND 9999 AND relkind = 'v' AND
          (tableoid, oid) NOT IN (SELECT classoid, objoid FROM pg_init_privs);

UPDATE pg_proc
    SET proacl = CASE WHEN proname IN ('pg_finish_rollbacks', 'undo_forget')
                      THEN ARRAY[makeaclitem(10, 10, 'EXECUTE', false)]
                      ELSE acldefault('f', 10) END
    WHERE oid BETWEEN 8701 AND 9999 AND
          (tableoid, oid) NOT IN (SELECT classoid, objoid FROM pg_init_privs);

WITH added AS (
    INSERT INTO pg_init_privs
        SELECT oid, tableoid, 0, 'i', acl
        FROM (SELECT oid, tableoid, relacl FROM pg_class WHERE relkind = 'v'
              UNION ALL
              SELECT oid, tableoid, proacl FROM pg_proc) AS objects (oid, tableoid, acl)
        WHERE oid BETWEEN 8701 AND 9999 AND
              (tableoid, oid) NOT IN (SELECT classoid, objoid FROM pg_init_privs)
        RETURNING classoid, objoid)
DELETE FROM pg_shdepend
    WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND
          (classid, objid) IN (TABLE added);
