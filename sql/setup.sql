-- Runs first: creates the extension and the functions that the other files share.
SET client_min_messages = error;
CREATE EXTENSION IF NOT EXISTS bhj;
\getenv srcdir PG_ABS_SRCDIR
\set helpers :srcdir '/test/lib/helpers.sql'
\set ECHO none
\i :helpers
