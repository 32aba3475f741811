package peer;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.util.BitSet;
import java.util.SplittableRandom;
import java.util.zip.CRC32;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * Makes numbered messages, and keeps track of those that arrive.
 *
 * <p>A body is its number, some letters and the CRC-32 of both, with spaces between. Unless it comes
 * from our own producer, which sets no properties, the message's key repeats the number.
 */
final class Messages {
    private final String consumer;
    private final BitSet seen = new BitSet();

    Messages(String consumer) {
        this.consumer = consumer;
    }

    /** One in 500 is long enough for the client to compress it. */
    static Message numbered(String topic, int number) {
        StringBuilder text = new StringBuilder().append(number).append(' ');
        new SplittableRandom(number)
                .ints(number % 500 == 0 ? 100_000 : number % 300, 'a', 'z' + 1)
                .forEach(text::appendCodePoint);
        String body = text + " " + checksum(text.toString());
        return new Message(topic, "tag", Integer.toString(number), body.getBytes(US_ASCII));
    }

    synchronized void receive(MessageExt message) {
        String[] parts = new String(message.getBody(), US_ASCII).split(" ");
        boolean intact = parts.length == 3
                && parts[2].equals(checksum(parts[0] + " " + parts[1]))
                && (Boolean.getBoolean("keyless") || parts[0].equals(message.getKeys()));
        Clients.check(intact, consumer + " received a damaged message: " + message.getMsgId());
        seen.set(Integer.parseInt(parts[0]));
    }

    /** Whether those from 0 to just below {@code total} have all arrived. */
    synchronized boolean complete(int total) {
        return seen.nextClearBit(0) >= total;
    }

    synchronized int count() {
        return seen.cardinality();
    }

    synchronized boolean has(int number) {
        return seen.get(number);
    }

    @Override
    public String toString() {
        return consumer + " has " + count() + " messages";
    }

    private static String checksum(String text) {
        CRC32 crc = new CRC32();
        crc.update(text.getBytes(US_ASCII));
        return Long.toString(crc.getValue());
    }
}
