import unittest

import links


class Links(unittest.TestCase):
    def test_resolves(self):
        self.assertEqual(links.resolve(links.shorten("https://example.com/a")), "https://example.com/a")

    def test_unknown(self):
        self.assertIsNone(links.resolve("missing"))

    def test_stores_once(self):
        slug = links.shorten("https://example.com/b")
        links.shorten("https://example.com/b")
        self.assertEqual(links.db.query("SELECT count(*) FROM links WHERE slug = $1", slug), [["1"]])

    def test_counts_visits(self):
        first = links.visit("c")
        self.assertEqual(links.visit("c"), first + 1)
