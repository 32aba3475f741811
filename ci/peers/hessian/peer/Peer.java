package peer;

import java.io.IOException;
import java.io.PrintWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;

/**
 * Java's half of a differential test. Bodies travel in files, a line each, in hex.
 *
 * <pre>
 * generate FILE SEED BODIES   description, body, and the last value's description and body alone
 * sample FILE                 a few short ones of those
 * typed FILE SEED BODIES      declared type, description, body
 * named FILE                  name, body
 * verify FILE                 reads description, body; fails unless they agree
 * </pre>
 */
abstract class Peer {
    abstract byte[] write(List<?> values) throws IOException;

    abstract List<Object> read(byte[] body) throws IOException, ClassNotFoundException;

    abstract Typed.Support support();

    abstract Map<String, byte[]> named() throws IOException;

    final void run(String[] args) throws Exception {
        Path file = Path.of(args[1]);
        switch (args[0]) {
            case "generate" -> generate(file, new Generator(Long.parseLong(args[2]), true), Integer.parseInt(args[3]), Integer.MAX_VALUE);
            case "sample" -> generate(file, new Generator(1, false), 60, 1600);
            case "typed" -> typed(file, new Typed(Long.parseLong(args[2]), support()), Integer.parseInt(args[3]));
            case "named" -> Files.write(file, named().entrySet().stream().map(body -> body.getKey() + "\t" + hex(body.getValue())).toList());
            case "verify" -> verify(file);
            default -> throw new IllegalArgumentException("unknown command " + args[0]);
        }
    }

    private void generate(Path file, Generator generator, int bodies, int maxLine) throws Exception {
        try (PrintWriter out = new PrintWriter(Files.newBufferedWriter(file))) {
            while (bodies > 0) {
                List<Object> values = generator.body();
                String line = record(values) + "\t" + record(values.subList(values.size() - 1, values.size()));
                if (line.length() <= maxLine) {
                    out.println(line);
                    bodies--;
                }
            }
        }
    }

    private void typed(Path file, Typed typed, int bodies) throws Exception {
        try (PrintWriter out = new PrintWriter(Files.newBufferedWriter(file))) {
            for (int i = 0; i < bodies; i++) {
                Typed.Case next = typed.next();
                out.println(next.type() + "\t" + record(List.of(next.value())));
            }
        }
    }

    private String record(List<Object> values) throws Exception {
        return Description.of(values) + "\t" + hex(write(values));
    }

    private void verify(Path file) throws Exception {
        List<String> lines = Files.readAllLines(file);
        int count = 0;
        for (int i = 0; i < lines.size(); i++) {
            String[] columns = lines.get(i).split("\t");
            String where = file + ":" + (i + 1);
            List<Object> values;
            try {
                values = read(HexFormat.of().parseHex(columns[1]));
            } catch (IOException | RuntimeException error) {
                throw new AssertionError(where + " is unreadable", error);
            }
            String found = Description.of(values);
            if (!found.equals(columns[0])) {
                throw new AssertionError(where + "\nmeant " + columns[0] + "\nread  " + found);
            }
            count += values.size();
        }
        if (count == 0) {
            throw new AssertionError(file + " holds no values");
        }
        System.out.println("Java read " + count + " values as they were meant");
    }

    private static String hex(byte[] bytes) {
        return HexFormat.of().formatHex(bytes);
    }
}
