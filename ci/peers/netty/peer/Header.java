package peer;

import com.alibaba.fastjson2.JSONFactory;
import com.alibaba.fastjson2.JSONReader;
import com.alibaba.fastjson2.JSONWriter;
import com.alibaba.fastjson2.util.Fnv;
import io.netty.buffer.ByteBuf;
import io.netty.handler.codec.CorruptedFrameException;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;

/** The header of the latest request. Every field is checked. Only {@link #FIELDS} has its ext fields read. */
final class Header {
    /** The frame's length, then the header's format and length. */
    static final int PREFIX = 8;
    /** The code of a request whose reply repeats its ext fields. It must come before them, as from Java. */
    static final int FIELDS = 9001;

    private static final int BINARY = 1;
    private static final int BARE = 21;
    private static final int REPLY = 1;
    private static final int ONE_WAY = 2;
    private static final long CODE = Fnv.hashCode64("code");
    private static final long EXT_FIELDS = Fnv.hashCode64("extFields");
    private static final long FLAG = Fnv.hashCode64("flag");
    private static final long OPAQUE = Fnv.hashCode64("opaque");
    private static final byte[] JSON_REPLY =
        "{\"code\":0,\"flag\":1,\"language\":\"JAVA\",\"version\":0,\"opaque\":"
            .getBytes(StandardCharsets.US_ASCII);
    private static final byte[] EXT_FIELDS_KEY = ",\"extFields\":".getBytes(StandardCharsets.US_ASCII);

    int code;
    private int flag;
    private int opaque;
    private int length;
    private boolean binary;
    private byte[] text = new byte[0];
    private final Map<String, String> fields = new HashMap<>();

    void parse(ByteBuf in, int frame, int formatAndLength) {
        length = formatAndLength & 0xffffff;
        binary = formatAndLength >>> 24 == BINARY;
        if (binary) {
            parseBinary(in, frame + PREFIX);
        } else {
            require(formatAndLength == length, "unknown header format");
            parseJson(in, frame + PREFIX);
        }
        require((flag & (REPLY | ONE_WAY)) == 0, "only two-way requests are served");
    }

    /** Makes the request into its reply where it lies, if their headers are of one size. */
    boolean turnRound(ByteBuf in, int frame) {
        if (!binary || length != BARE) {
            return false;
        }
        in.setShort(frame + PREFIX, 0).setInt(frame + PREFIX + 9, REPLY);
        return true;
    }

    /** Writes all of a reply but its body. */
    ByteBuf writeReply(ByteBuf out, int bodyLength) {
        if (binary) {
            out.writeInt(4 + BARE + bodyLength).writeInt(BINARY << 24 | BARE);
            return out.writeInt(0).writeByte(0).writeInt(opaque).writeInt(REPLY).writeLong(0);
        }
        int at = text.length;
        text[--at] = '}';
        long rest = Math.abs((long) opaque);
        do {
            text[--at] = (byte) ('0' + rest % 10);
        } while ((rest /= 10) > 0);
        if (opaque < 0) {
            text[--at] = '-';
        }
        at -= JSON_REPLY.length;
        System.arraycopy(JSON_REPLY, 0, text, at, JSON_REPLY.length);
        int size = text.length - at;
        if (code == FIELDS) {
            byte[] ext = encodeFields();
            int whole = size + ext.length;
            out.writeInt(4 + whole + bodyLength).writeInt(whole).writeBytes(text, at, size - 1);
            return out.writeBytes(ext).writeByte('}');
        }
        return out.writeInt(4 + size + bodyLength).writeInt(size).writeBytes(text, at, size);
    }

    private byte[] encodeFields() {
        try (JSONWriter json = JSONWriter.ofUTF8()) {
            json.writeRaw(EXT_FIELDS_KEY);
            json.startObject();
            for (Map.Entry<String, String> field : fields.entrySet()) {
                json.writeName(field.getKey());
                json.writeColon();
                json.writeString(field.getValue());
            }
            json.endObject();
            return json.getBytes();
        }
    }

    private void parseBinary(ByteBuf in, int start) {
        require(length >= BARE, "short header");
        code = in.getShort(start);
        opaque = in.getInt(start + 5);
        flag = in.getInt(start + 9);
        int remark = in.getInt(start + 13);
        require(remark >= 0 && remark <= length - BARE, "bad remark length");
        int at = start + BARE + remark;
        int end = start + length;
        require(in.getInt(at - 4) == end - at, "bad ext fields length");
        while (at < end) {
            require(end - at >= 6, "short ext field");
            at += 6 + in.getUnsignedShort(at);
            require(at <= end, "bad key length");
            int value = in.getInt(at - 4);
            require(value >= 0 && value <= end - at, "bad value length");
            at += value;
        }
    }

    private void parseJson(ByteBuf in, int start) {
        if (text.length < length + 128) {
            text = new byte[length + 128];
        }
        in.getBytes(start, text, 0, length);
        code = flag = opaque = 0;
        if (!fields.isEmpty()) {
            fields.clear();
        }
        try (JSONReader json = JSONReader.of(text, 0, length, JSONFactory.createReadContext())) {
            require(json.nextIfObjectStart(), "the header is not an object");
            while (!json.nextIfObjectEnd()) {
                long name = json.readFieldNameHashCode();
                if (name == CODE) {
                    code = json.readInt32Value();
                } else if (name == FLAG) {
                    flag = json.readInt32Value();
                } else if (name == OPAQUE) {
                    opaque = json.readInt32Value();
                } else if (name == EXT_FIELDS && code == FIELDS) {
                    require(json.nextIfObjectStart(), "the ext fields are not an object");
                    while (!json.nextIfObjectEnd()) {
                        fields.put(json.readFieldName(), json.readString());
                    }
                    json.nextIfComma();
                } else {
                    json.skipValue();
                }
            }
        }
    }

    static void require(boolean condition, String otherwise) {
        if (!condition) {
            throw new CorruptedFrameException(otherwise);
        }
    }
}
