-- Staged rows with their time in UTC, or the reason why they have none.
CREATE TEMP VIEW timed AS
WITH clocks AS (
    SELECT
        staged.*,
        coalesce(spelled.clock_us, staged.clock_us) AS read_us,
        read_us BETWEEN epoch_us(TIMESTAMP '1971-01-01') AND epoch_us(TIMESTAMP '2100-01-01') - 1 AS plausible,
        NOT CASE WHEN spelled.clock_us IS NULL THEN staged.zoned ELSE spelled.zoned END AS zoneless,
        CASE
            WHEN read_us IS NULL AND time_text IS NULL THEN 'no_time'
            WHEN read_us IS NULL THEN 'unreadable_time'
            WHEN NOT plausible THEN 'impossible_time'
        END AS clock_problem,
        CASE WHEN clock_problem IS NOT NULL THEN coalesce(time_text, try(make_timestamp(read_us))::VARCHAR) END
            AS clock_value,
        cell_zones.name AS place_zone,
        CASE WHEN clock_zone = 'local' THEN cell_zones.name ELSE zone_texts.name END AS clock_zone_name,
        -- An empty cell in a zone column leaves the time in UTC.
        CASE WHEN clock_zone IS NULL THEN 0 ELSE zone_texts.seconds END AS clock_zone_seconds
    FROM staged
    LEFT JOIN spelled_times AS spelled USING (time_text)
    LEFT JOIN zone_texts ON zone_texts.text = staged.clock_zone
    LEFT JOIN cell_zones ON cell_zones.cell = read_cell_of(coalesce(lat, user_lat), coalesce(lon, user_lon))
), instants AS (
    SELECT *, CASE
        WHEN NOT plausible THEN NULL
        WHEN NOT zoneless THEN read_us
        WHEN clock_zone_name IS NULL THEN read_us - clock_zone_seconds * 1000000::BIGINT
        ELSE read_to_utc(clock_zone_name, read_us)
    END AS time_us
    FROM clocks
)
SELECT
    *,
    CASE WHEN time_us IS NULL THEN coalesce(clock_problem, 'unreadable_zone') END AS time_problem,
    CASE WHEN time_us IS NULL THEN CASE WHEN plausible THEN clock_zone ELSE clock_value END END AS time_value
FROM instants
