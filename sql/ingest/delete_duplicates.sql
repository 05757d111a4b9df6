DELETE FROM events USING rejected WHERE events.file = rejected.file AND events.line = rejected.line
