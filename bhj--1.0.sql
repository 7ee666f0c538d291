\echo Use "CREATE EXTENSION bhj" to load this file. \quit

LOAD 'MODULE_PATHNAME';

GRANT USAGE ON SCHEMA bhj TO PUBLIC;
