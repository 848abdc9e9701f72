-- An order-entry schema and five transactions in the manner of TPC-C.
--
-- This is not the TPC's benchmark: the tables are smaller, nobody waits between
-- transactions, and none is rolled back.  random() follows the given seed.

CREATE TABLE warehouse (w int PRIMARY KEY, tax numeric(4, 4), takings numeric(14, 2), address text);
CREATE TABLE district (
	w int, d int, tax numeric(4, 4), takings numeric(14, 2), next_order int, address text,
	PRIMARY KEY (w, d));
CREATE TABLE customer (
	w int, d int, c int, surname text, discount numeric(4, 4), balance numeric(14, 2),
	payments int, deliveries int, address text, notes text,
	PRIMARY KEY (w, d, c));
CREATE TABLE payment (w int, d int, c int, paid timestamp, amount numeric(6, 2), notes text);
CREATE TABLE item (i int PRIMARY KEY, price numeric(5, 2), description text);
CREATE TABLE stock (
	w int, i int, quantity int, sold int, orders int, description text,
	PRIMARY KEY (w, i));
CREATE TABLE orders (
	w int, d int, o int, c int, placed timestamp, carrier int, lines int,
	PRIMARY KEY (w, d, o));
CREATE TABLE undelivered (w int, d int, o int, PRIMARY KEY (w, d, o));
CREATE TABLE order_line (
	w int, d int, o int, n int, i int, delivered timestamp, quantity int, amount numeric(6, 2),
	label text,
	PRIMARY KEY (w, d, o, n));
CREATE INDEX ON customer (w, d, surname);
CREATE INDEX ON orders (w, d, c, o);

CREATE FUNCTION filler(length int) RETURNS text RETURN repeat('x', length);

-- From 1 to n, with some values far more often than others.
CREATE FUNCTION skewed(n int) RETURNS int
	RETURN (random(0, n / 8) | random(0, n - 1)) % n + 1;

-- Each district has one order for each customer, and the last 30% are undelivered.
CREATE PROCEDURE populate(warehouses int, customers int, items int) LANGUAGE sql AS $$
	SELECT setseed(0);
	INSERT INTO warehouse SELECT w, 0.1, 0, filler(70) FROM generate_series(1, warehouses) w;
	INSERT INTO district
		SELECT w, d, 0.1, 0, customers + 1, filler(70)
		  FROM warehouse, generate_series(1, 10) d ORDER BY 1, 2;
	INSERT INTO customer
		SELECT w, d, c, 'name' || c / 3, 0.05, 0, 0, 0, filler(100), filler(300 + c % 200)
		  FROM district, generate_series(1, customers) c ORDER BY 1, 2, 3;
	INSERT INTO item SELECT i, random(1.00, 99.99), filler(60) FROM generate_series(1, items) i;
	INSERT INTO stock
		SELECT w, i, 10 + i % 91, 0, 0, filler(280) FROM warehouse, item ORDER BY 1, 2;
	INSERT INTO orders
		SELECT w, d, c, c, now(), CASE WHEN c <= customers * 0.7 THEN 1 END, 5 + c % 11
		  FROM customer ORDER BY 1, 2, 3;
	INSERT INTO undelivered SELECT w, d, o FROM orders WHERE carrier IS NULL ORDER BY 1, 2, 3;
	INSERT INTO order_line
		SELECT w, d, o, n, random(1, items), CASE WHEN carrier IS NOT NULL THEN placed END,
			   5, 25, filler(24)
		  FROM orders, generate_series(1, lines) n ORDER BY 1, 2, 3, 4;
$$;

CREATE FUNCTION new_order(seed float8, _w int, _d int, customers int, items int) RETURNS numeric
LANGUAGE plpgsql AS $$
DECLARE
	_c int; _o int; _i int; _n int := 0; _quantity int;
	basket int[]; rate numeric; cost numeric; total numeric := 0;
BEGIN
	PERFORM setseed(seed);
	_c := skewed(customers);
	-- Stock is locked in the order of items, or orders would deadlock.
	basket := ARRAY(SELECT skewed(items) FROM generate_series(1, random(5, 15)) ORDER BY 1);

	SELECT 1 + tax - discount INTO STRICT rate
	  FROM warehouse JOIN customer USING (w) WHERE w = _w AND d = _d AND c = _c;
	UPDATE district SET next_order = next_order + 1 WHERE w = _w AND d = _d
		RETURNING next_order - 1 INTO STRICT _o;
	INSERT INTO orders VALUES (_w, _d, _o, _c, now(), NULL, cardinality(basket));
	INSERT INTO undelivered VALUES (_w, _d, _o);
	FOREACH _i IN ARRAY basket LOOP
		_n := _n + 1;
		_quantity := random(1, 10);
		SELECT price * _quantity INTO STRICT cost FROM item WHERE i = _i;
		UPDATE stock
		   SET quantity = quantity - _quantity + CASE WHEN quantity < 20 THEN 91 ELSE 0 END,
			   sold = sold + _quantity, orders = orders + 1
		 WHERE w = _w AND i = _i;
		INSERT INTO order_line VALUES (_w, _d, _o, _n, _i, NULL, _quantity, cost, filler(24));
		total := total + cost;
	END LOOP;
	RETURN total * rate;
END $$;

-- Most customers are looked up by name.
CREATE FUNCTION find_customer(_w int, _d int, customers int) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
	_c int := skewed(customers);
BEGIN
	IF random() < 0.6 THEN
		SELECT (array_agg(c ORDER BY c))[(count(*) + 1) / 2] INTO STRICT _c
		  FROM customer WHERE w = _w AND d = _d AND surname = 'name' || _c / 3;
	END IF;
	RETURN _c;
END $$;

CREATE FUNCTION pay(seed float8, _w int, _d int, customers int) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	_c int; _amount numeric;
BEGIN
	PERFORM setseed(seed);
	_c := find_customer(_w, _d, customers);
	_amount := random(1.00, 5000.00);
	UPDATE warehouse SET takings = takings + _amount WHERE w = _w;
	UPDATE district SET takings = takings + _amount WHERE w = _w AND d = _d;
	UPDATE customer
	   SET balance = balance - _amount, payments = payments + 1,
		   notes = CASE WHEN c % 10 = 0 THEN left(_amount || ' ' || notes, 500) ELSE notes END
	 WHERE w = _w AND d = _d AND c = _c;
	INSERT INTO payment VALUES (_w, _d, _c, now(), _amount, filler(24));
END $$;

CREATE FUNCTION order_status(seed float8, _w int, _d int, customers int) RETURNS SETOF order_line
LANGUAGE plpgsql AS $$
DECLARE
	_c int; _o int;
BEGIN
	PERFORM setseed(seed);
	_c := find_customer(_w, _d, customers);
	SELECT max(o) INTO STRICT _o FROM orders WHERE w = _w AND d = _d AND c = _c;
	RETURN QUERY SELECT * FROM order_line WHERE w = _w AND d = _d AND o = _o;
END $$;

CREATE FUNCTION deliver(_w int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	_o int; _c int; total numeric;
BEGIN
	FOR _d IN 1 .. 10 LOOP
		SELECT o INTO _o FROM undelivered WHERE w = _w AND d = _d ORDER BY o LIMIT 1 FOR UPDATE;
		CONTINUE WHEN NOT FOUND;
		DELETE FROM undelivered WHERE w = _w AND d = _d AND o = _o;
		UPDATE orders SET carrier = 1 + _o % 10 WHERE w = _w AND d = _d AND o = _o
			RETURNING c INTO STRICT _c;
		WITH sent AS (
			UPDATE order_line SET delivered = now() WHERE w = _w AND d = _d AND o = _o RETURNING amount)
		SELECT sum(amount) INTO total FROM sent;
		UPDATE customer SET balance = balance + total, deliveries = deliveries + 1
		 WHERE w = _w AND d = _d AND c = _c;
	END LOOP;
END $$;

CREATE FUNCTION low_stock(_w int, _d int) RETURNS int8 LANGUAGE plpgsql AS $$
DECLARE
	_o int := (SELECT next_order FROM district WHERE w = _w AND d = _d);
	recent int[] := ARRAY(SELECT i FROM order_line WHERE w = _w AND d = _d AND o >= _o - 20);
BEGIN
	RETURN (SELECT count(*) FROM stock WHERE w = _w AND i = ANY (recent) AND quantity < 15);
END $$;
