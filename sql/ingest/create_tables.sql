-- Rows of events and (`listed`) the place table. A cell's text is kept only where it is still needed.
CREATE TABLE staged (
    file INTEGER, line BIGINT, listed BOOLEAN,
    city VARCHAR, user_id VARCHAR, poi_id VARCHAR, category VARCHAR,
    clock_us BIGINT,     -- the time, if it is in one of the quick forms
    zoned BOOLEAN,       -- whether clock_us is UTC already
    time_text VARCHAR,   -- the time in any other form
    clock_zone VARCHAR,  -- the zone of a time that states none, or else the offset that it states
    lat DOUBLE, lon DOUBLE, point_problem VARCHAR, point_text VARCHAR,
    user_lat DOUBLE, user_lon DOUBLE, position_problem VARCHAR
);

-- Every row that was dropped. `value` is the text at fault.
CREATE TABLE rejected (file INTEGER, line BIGINT, reason VARCHAR, user_id VARCHAR, poi_id VARCHAR, value VARCHAR);

-- The user's own columns, if any were asked for.
CREATE TABLE staged_signals (
    file INTEGER, line BIGINT,
    place_signals STRUCT(number DOUBLE, label VARCHAR)[], event_signals STRUCT(number DOUBLE, label VARCHAR)[]
);

-- What only a place table says. `closed` is null where the table does not say, and `unread` a cell that says neither.
CREATE TABLE place_details (
    file INTEGER, line BIGINT, city VARCHAR, poi_id VARCHAR, name VARCHAR, closed BOOLEAN, unread VARCHAR
)
