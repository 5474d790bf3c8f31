"""Runs every Nth test, and writes junit.xml. Usage: shard.py INDEX COUNT"""

import sys
import unittest
from xml.etree import ElementTree

import test_links

index, count = map(int, sys.argv[1:])
report = ElementTree.Element("testsuite", name=f"shard {index}")
for test in list(unittest.defaultTestLoader.loadTestsFromTestCase(test_links.Links))[index::count]:
    case = ElementTree.SubElement(report, "testcase", name=test.id())
    result = test.run()
    for _, trace in result.errors + result.failures:
        ElementTree.SubElement(case, "failure").text = trace
ElementTree.ElementTree(report).write("junit.xml")
sys.exit(report.find("*/failure") is not None)
