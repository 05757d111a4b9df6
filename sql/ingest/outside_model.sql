-- The located rows whose city is not one of the model's.
SELECT count(*) FROM staged ANTI JOIN (SELECT DISTINCT city FROM known_places) USING (city) WHERE point_problem IS NULL
