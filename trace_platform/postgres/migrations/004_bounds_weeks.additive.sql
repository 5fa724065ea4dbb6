-- Only the owner of trace_bounds may make or drop its weekly tables, so other roles do that through
-- these functions. Any role may call them: they do only what is due anyway.

-- Gives one table the grants that another has.
CREATE FUNCTION copy_grants(source regclass, target regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    missing record;
BEGIN
    FOR missing IN
        SELECT grantee, privilege_type
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = source
        EXCEPT
        SELECT grantee, privilege_type
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = target
    LOOP
        EXECUTE format(
            'GRANT %s ON %s TO %s', missing.privilege_type, target,
            CASE missing.grantee WHEN 0 THEN 'PUBLIC' ELSE missing.grantee::regrole::text END
        );
    END LOOP;
END $$;

-- The table for a week's bounds, which is made if need be. Weeks far from now share the parent
-- table, because every child adds a probe to each lookup.
CREATE FUNCTION open_bounds_week(week integer) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    this_week bigint := extract(epoch FROM now())::bigint / 3600 / 168;
    child text := 'trace_bounds_' || week;
BEGIN
    IF week NOT BETWEEN this_week - 8 AND this_week + 1 THEN
        RETURN 'trace_bounds';
    END IF;
    PERFORM pg_advisory_xact_lock(hashtext(child));
    BEGIN
        EXECUTE format(
            'CREATE TABLE IF NOT EXISTS @schema@.%I (PRIMARY KEY (key)) '
            'INHERITS (@schema@.trace_bounds)', child
        );
        IF EXISTS (
            SELECT FROM pg_inherits
            WHERE inhparent = '@schema@.trace_bounds'::regclass
                AND inhrelid = ('@schema@.' || child)::regclass
        ) THEN
            PERFORM @schema@.copy_grants('@schema@.trace_bounds', ('@schema@.' || child)::regclass);
        END IF;
    EXCEPTION WHEN insufficient_privilege THEN
        NULL;
    END;
    RETURN child;
END $$;

-- Drops a week's table if all of it is before the horizon. False if that is not allowed.
CREATE FUNCTION drop_bounds_week(week integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' AS $$
BEGIN
    IF (week + 1) * 168 <= (SELECT hour FROM @schema@.bounds_horizon) THEN
        EXECUTE format('DROP TABLE IF EXISTS @schema@.%I', 'trace_bounds_' || week);
    END IF;
    RETURN true;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN false;
END $$;

GRANT EXECUTE ON FUNCTION copy_grants, open_bounds_week, drop_bounds_week TO PUBLIC;

-- Made by any other role, the functions have no rights worth lending, and keep their caller's.
DO $$ BEGIN
    IF pg_has_role((SELECT relowner FROM pg_class WHERE oid = 'trace_bounds'::regclass), 'USAGE') THEN
        ALTER FUNCTION open_bounds_week SECURITY DEFINER;
        ALTER FUNCTION drop_bounds_week SECURITY DEFINER;
    END IF;
END $$;
