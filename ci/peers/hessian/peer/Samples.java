package peer;

import java.math.BigDecimal;
import java.util.Date;
import java.util.HashMap;
import java.util.Map;

/** Values that the Rust tests know by heart, written in every format. */
final class Samples {
    private Samples() {}

    static Generator.User user() {
        Generator.User user = new Generator.User();
        user.name = "Bo";
        user.id = 7;
        user.level = -1;
        user.initial = 'B';
        user.ratio = 0.5f;
        user.colour = Generator.Colour.BLUE;
        user.born = new Date(86_400_000);
        user.balance = new BigDecimal("19.90");
        user.photo = new byte[] {1, -1};
        user.marks = new int[] {3, 4};
        return user;
    }

    static Generator.Link selfReference() {
        Map<String, Object> empty = new HashMap<>();
        Generator.Link link = new Generator.Link();
        link.item = new Object[] {new HashMap<>(), null, empty, null, new HashMap<>(), empty, link};
        link.next = link;
        return link;
    }

    static RuntimeException exception() {
        RuntimeException thrown = new IllegalStateException("outer", new RuntimeException("inner"));
        thrown.setStackTrace(new StackTraceElement[] {new StackTraceElement("a.Hi", "hi", "Hi.java", 12)});
        thrown.getCause().setStackTrace(new StackTraceElement[0]);
        return thrown;
    }
}
