UPDATE staged SET city = changes.new
FROM (SELECT unnest($old::VARCHAR[]) AS old, unnest($new::VARCHAR[]) AS new) AS changes
WHERE staged.city = changes.old
