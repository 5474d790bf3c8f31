#[test]
fn greets() {
    assert_eq!(greeting::TEXT, "hello");
}
