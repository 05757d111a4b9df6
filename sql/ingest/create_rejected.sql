-- Every row that was dropped. `value` is the text at fault.
CREATE TABLE rejected (file INTEGER, line BIGINT, reason VARCHAR, user_id VARCHAR, poi_id VARCHAR, value VARCHAR)
