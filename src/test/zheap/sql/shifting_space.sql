-- Rows on full pages take space from each other, and every rollback finds room.
CREATE TABLE elastic (id int PRIMARY KEY, body text) WITH (autovacuum_enabled = off);
INSERT INTO elastic SELECT g, repeat('x', 200) FROM generate_series(1, 150) g;
CREATE FUNCTION state() RETURNS text LANGUAGE sql
  RETURN (SELECT md5(string_agg(id || body, ',' ORDER BY id)) FROM elastic);

CREATE FUNCTION shuffle(seed int, depth int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  before text;
BEGIN
  FOR step IN 1..3 LOOP
    seed = hashint4(seed) & 65535;
    before = state();
    BEGIN
      UPDATE elastic SET body = repeat(chr(97 + seed % 26), (hashint4(id + seed) & 65535) % 400)
       WHERE (hashint4(id * 7 + seed) & 3) > 0;
      DELETE FROM elastic WHERE id = seed % 200;
      INSERT INTO elastic VALUES (seed / 7 % 200, repeat('n', seed % 300)) ON CONFLICT DO NOTHING;
      IF depth > 0 THEN
        PERFORM shuffle(seed + 1, depth - 1);
      END IF;
      IF seed % 3 > 0 THEN
        RAISE division_by_zero;
      END IF;
    EXCEPTION WHEN division_by_zero THEN
      ASSERT state() = before;
    END;
  END LOOP;
END $$;

DO $$
DECLARE
  before text;
BEGIN
  FOR round IN 1..12 LOOP
    before = state();
    PERFORM shuffle(round, 2);
    IF round % 3 = 0 THEN
      COMMIT;
    ELSE
      ROLLBACK;
      ASSERT state() = before;
    END IF;
  END LOOP;
END $$;
SELECT count(*), state() FROM elastic;

-- More changes to one page than one step of a rollback takes back
BEGIN;
DO $$
BEGIN
  FOR i IN 1..300 LOOP
    UPDATE elastic SET body = repeat('m', (hashint4(id + i * 200) & 65535) % 300) WHERE id < 30;
  END LOOP;
END $$;
ROLLBACK;
SELECT count(*), state() FROM elastic;

DROP FUNCTION state, shuffle;
DROP TABLE elastic;
