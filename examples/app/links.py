"""A link shortener that stores in PostgreSQL and counts visits in Redis."""

import hashlib
import os
import sys

from drivers import Postgres, Redis

db = Postgres(os.environ["SBX_SERVICE_DB_URL"])


def migrate():
    db.query("CREATE TABLE links (slug text PRIMARY KEY, url text NOT NULL)")


def shorten(url):
    slug = hashlib.sha256(url.encode()).hexdigest()[:8]
    db.query("INSERT INTO links VALUES ($1, $2) ON CONFLICT DO NOTHING", slug, url)
    return slug


def resolve(slug):
    rows = db.query("SELECT url FROM links WHERE slug = $1", slug)
    return rows[0][0] if rows else None


def visit(slug):
    with Redis(os.environ["SBX_SERVICE_CACHE_URL"]) as cache:
        return int(cache.call("INCR", slug))


if sys.argv[1:] == ["migrate"]:
    migrate()
