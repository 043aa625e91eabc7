-- The views that depend on column $2 of table $1, each after those it reads, with the SQL that drops and remakes it.
WITH RECURSIVE reads AS NOT MATERIALIZED (
  SELECT r.ev_class AS reader, d.refobjid AS relation, d.refobjsubid AS attnum
  FROM pg_depend d JOIN pg_rewrite r ON r.oid = d.objid
  WHERE d.classid = 'pg_rewrite'::regclass AND d.refclassid = 'pg_class'::regclass AND r.ev_class <> d.refobjid
    AND r.rulename = '_RETURN'
), dependents (oid, depth) AS (
  SELECT reader, 1 FROM reads JOIN pg_attribute a ON (a.attrelid, a.attnum) = (reads.relation, reads.attnum)
  WHERE a.attrelid = $1::regclass AND a.attname = $2
  UNION
  SELECT reader, depth + 1 FROM dependents JOIN reads ON reads.relation = dependents.oid WHERE depth < 100
), views AS (
  SELECT c.*, depth, format('%I.%I', n.nspname, c.relname) AS name,
    CASE c.relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END AS kind
  FROM (SELECT oid, max(depth) AS depth FROM dependents GROUP BY oid) d
  JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
)
SELECT name, format('DROP %s %s', kind, name) AS removal, array_to_string(ARRAY[
    format('CREATE %s %s %s AS %s %s', kind, name, 'WITH (' || array_to_string(reloptions, ', ') || ')',
      rtrim(pg_get_viewdef(v.oid), ';'), CASE WHEN NOT relispopulated THEN 'WITH NO DATA' END)]
  || ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = v.oid)
  || ARRAY(SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = v.oid)
  || ARRAY(SELECT pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = v.oid AND rulename <> '_RETURN')
  || ARRAY(SELECT format('ALTER VIEW %s ALTER %I SET DEFAULT %s', name, attname, pg_get_expr(adbin, adrelid))
    FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) WHERE adrelid = v.oid)
  || ARRAY(SELECT format(remark, coalesce('COLUMN ' || name || '.' || quote_ident(attname), kind || ' ' || name), body)
    FROM (SELECT objsubid, 'COMMENT ON %s IS %L', description FROM pg_description
        WHERE (classoid, objoid) = ('pg_class'::regclass, v.oid)
      UNION ALL
      SELECT objsubid, format('SECURITY LABEL FOR %I ON %%s IS %%L', provider), label FROM pg_seclabel
        WHERE (classoid, objoid) = ('pg_class'::regclass, v.oid)) remarks (attnum, remark, body)
    LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (v.oid, remarks.attnum))
  -- Default privileges must not open the new view to anyone who could not read the old one.
  || ARRAY(SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', name, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
    FROM pg_default_acl, aclexplode(defaclacl) WHERE defaclobjtype = 'r' AND pg_get_userbyid(grantee) <> current_user)
  || format('ALTER %s %s OWNER TO %I', kind, name, pg_get_userbyid(relowner))
  || ARRAY(SELECT format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(attname) || ')', name,
      coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'), CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
    FROM (SELECT NULL::name, v.relacl UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = v.oid)
      acls (attname, acl), aclexplode(acl)),
  E';\n') AS creation
FROM views v ORDER BY depth
