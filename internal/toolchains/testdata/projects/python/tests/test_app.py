import greeting


def test_greeting():
    assert greeting.TEXT == "hello"
