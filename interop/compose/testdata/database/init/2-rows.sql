INSERT INTO items VALUES ('apples', 3), ('pears', 5);
