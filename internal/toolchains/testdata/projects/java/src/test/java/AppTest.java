public class AppTest {
    @org.junit.Test
    public void greets() {
        org.junit.Assert.assertEquals("hello", "HELLO".toLowerCase());
    }
}
