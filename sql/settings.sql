-- The settings' defaults, units and ranges.
SELECT name, boot_val, unit, context FROM pg_settings WHERE name LIKE 'bhj.%' ORDER BY name COLLATE "C";

SET bhj.broadcast_threshold = '2GB';
SHOW bhj.broadcast_threshold;
SET bhj.broadcast_threshold = -1;

-- The wording of these errors depends on the version.
\set VERBOSITY sqlstate
SET bhj.broadcast_threshold = -2;
SET bhj.broadcast_threshold = '1s';
SET bhj.no_such_setting = on;

SET ROLE pg_monitor;
SET bhj.max_broadcast_size = '2GB';
SET bhj.enable = off;
RESET ROLE;
