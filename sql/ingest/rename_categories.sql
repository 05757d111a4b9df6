UPDATE staged SET category = changes.new
FROM (SELECT unnest($old::VARCHAR[]) AS old, unnest($new::VARCHAR[]) AS new) AS changes
WHERE staged.category = changes.old
