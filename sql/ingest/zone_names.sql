SELECT name FROM pg_timezone_names() WHERE contains(name, '/')
