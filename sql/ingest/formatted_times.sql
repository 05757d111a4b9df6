CREATE TABLE spelled_times AS
SELECT time_text, epoch_us(try_strptime(time_text, $format)) AS clock_us, regexp_matches($format, '%[zZ]') AS zoned
FROM (SELECT DISTINCT time_text FROM staged WHERE time_text IS NOT NULL)
