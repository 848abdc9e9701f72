-- A ctid whose offset no page has names no row, up to the highest there is.
\set VERBOSITY terse
CREATE TABLE spot (n int);
INSERT INTO spot VALUES (1);
SELECT n FROM spot WHERE ctid = ANY ('{"(0,2)", "(0,510)", "(0,1025)", "(0,65535)"}');
UPDATE spot SET n = 2 WHERE ctid = '(0,65535)' RETURNING n;
SELECT currtid2('spot', '(0,65535)');
BEGIN ISOLATION LEVEL SERIALIZABLE;
SELECT n FROM spot WHERE ctid = '(0,65535)' FOR UPDATE;
SELECT n FROM spot WHERE ctid > '(0,0)' AND ctid <= '(0,65535)';
COMMIT;
