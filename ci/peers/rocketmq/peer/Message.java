package peer;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.util.Map;
import java.util.StringJoiner;
import java.util.TreeMap;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/**
 * An order from the tests, or the report on one: a line with the body's length and form-encoded
 * fields, then the body. The format shares no code with RocketMQ's, which is what is being tested.
 */
record Message(Map<String, String> fields, byte[] body) {
    private static final String EXT = "ext.";

    static Message empty() {
        return new Message(new TreeMap<>(), new byte[0]);
    }

    /** All that Java makes of a command. What it holds as null is left out. */
    static Message of(RemotingCommand command) {
        byte[] body = command.getBody() == null ? new byte[0] : command.getBody();
        Message report = new Message(new TreeMap<>(), body)
            .with("code", command.getCode())
            .with("flag", command.getFlag())
            .with("header", command.getSerializeTypeCurrentRPC())
            .with("language", command.getLanguage())
            .with("opaque", command.getOpaque())
            .with("remark", command.getRemark())
            .with("version", command.getVersion());
        if (command.getExtFields() != null) {
            command.getExtFields().forEach((key, value) -> report.with(EXT + key, value));
        }
        return report;
    }

    static Message of(Throwable failure) {
        StringJoiner causes = new StringJoiner(", caused by ");
        for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
            causes.add(cause.toString());
        }
        return empty().with("error", causes);
    }

    /** Returns null at the end of the input. */
    static Message read(InputStream in) throws IOException {
        ByteArrayOutputStream line = new ByteArrayOutputStream();
        for (int next = in.read(); next != '\n'; next = in.read()) {
            if (next < 0) {
                return null;
            }
            line.write(next);
        }
        String[] parts = line.toString(UTF_8).split(" ");
        Message order = new Message(new TreeMap<>(), in.readNBytes(Integer.parseInt(parts[0])));
        for (String field : parts[1].split("&")) {
            String[] pair = field.split("=", 2);
            order.with(URLDecoder.decode(pair[0], UTF_8), URLDecoder.decode(pair[1], UTF_8));
        }
        return order;
    }

    void write(OutputStream out) throws IOException {
        StringJoiner line = new StringJoiner("&", body.length + " ", "\n");
        fields.forEach((key, value) ->
            line.add(URLEncoder.encode(key, UTF_8) + "=" + URLEncoder.encode(value, UTF_8)));
        out.write(line.toString().getBytes(UTF_8));
        out.write(body);
        out.flush();
    }

    String get(String key) {
        return fields.get(key);
    }

    String get(String key, String otherwise) {
        return fields.getOrDefault(key, otherwise);
    }

    Message with(String key, Object value) {
        if (value != null) {
            fields.put(key, value.toString());
        }
        return this;
    }

    /** The request that this describes. With "typed", its fields go through a producer's header. */
    RemotingCommand request() throws Exception {
        int code = Integer.parseInt(get("code"));
        RemotingCommand request = RemotingCommand.createRequestCommand(code, null);
        for (Map.Entry<String, String> field : fields.entrySet()) {
            if (field.getKey().startsWith(EXT)) {
                request.addExtField(field.getKey().substring(EXT.length()), field.getValue());
            }
        }
        if (get("typed") != null) {
            request = RemotingCommand.createRequestCommand(code, Line.sendHeader(request));
        }
        request.setSerializeTypeCurrentRPC(SerializeType.valueOf(get("header")));
        request.setRemark(get("remark"));
        request.setBody(body.length == 0 ? null : body);
        return request;
    }
}
