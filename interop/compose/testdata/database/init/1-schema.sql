CREATE TABLE items (name text, count int);
