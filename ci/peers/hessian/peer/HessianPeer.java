package peer;

import com.alibaba.com.caucho.hessian.io.Hessian2Input;
import com.alibaba.com.caucho.hessian.io.Hessian2Output;
import com.alibaba.com.caucho.hessian.io.SerializerFactory;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;

/** Reads and writes with whichever hessian-lite is on the class path. */
public final class HessianPeer extends Peer {
    private final SerializerFactory factory = new SerializerFactory();

    public static void main(String[] args) throws Exception {
        new HessianPeer().run(args);
    }

    @Override
    byte[] write(List<?> values) throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        Hessian2Output out = new Hessian2Output(bytes);
        out.setSerializerFactory(factory);
        for (Object value : values) {
            out.writeObject(value);
        }
        out.flush();
        return bytes.toByteArray();
    }

    @Override
    List<Object> read(byte[] body) throws IOException {
        Hessian2Input in = new Hessian2Input(new ByteArrayInputStream(body));
        in.setSerializerFactory(factory);
        List<Object> values = new ArrayList<>();
        while (!in.isEnd()) {
            values.add(in.readObject());
        }
        return values;
    }

    @Override
    Typed.Support support() {
        return System.getProperty("java.class.path").contains("hessian-lite-3") ? Typed.Support.HESSIAN_3 : Typed.Support.HESSIAN_4;
    }

    @Override
    Map<String, byte[]> named() throws IOException {
        byte[] chunked = new byte[8200];
        Arrays.fill(chunked, (byte) 7);

        Map<String, byte[]> bodies = new LinkedHashMap<>();
        bodies.put("user", write(List.of(Samples.user())));
        bodies.put("self-reference", write(List.of(Samples.selfReference())));
        bodies.put("exception", write(List.of(Samples.exception())));
        bodies.put("thousandths", write(List.of(0.001 * 9, 12.25, -0.5, 0.009)));
        bodies.put("negatives", write(List.of(-1, -16, -17, -2048, -2049, -262144, -8L, -9L, -2049L, -262145L)));
        bodies.put("chunked-binary", write(List.of(chunked)));
        bodies.put("half-a-pair", write(List.of("a\ud83db")));
        bodies.put("wrapped", write(List.of(new UUID(1, 2), new java.sql.Timestamp(1500), LocalDate.of(2024, 2, 29))));
        return bodies;
    }
}
