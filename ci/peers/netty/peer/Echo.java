package peer;

import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import java.nio.channels.FileChannel;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/**
 * Answers the frames of one connection, with one flush for all that a read brought. It makes no
 * object for a plain echo, and neighbours that were turned round in place leave as one slice.
 */
final class Echo extends ChannelInboundHandlerAdapter {
    private static final int ECHO = 9000;
    private static final int READ_FILE = 9002;
    private static final int WAIT = 9003;
    private static final int POOL = 9004;
    private static final int MAX_FRAME = 16 << 20;
    /** A frame up to this size is cheaper to copy than to slice. */
    private static final int SMALL = 2048;
    private static final Executor WORKERS =
        new ThreadPoolExecutor(4, 4, 0, TimeUnit.SECONDS, new ArrayBlockingQueue<>(1024));

    private final FileChannel file;
    private final Header header = new Header();
    /** The start of a frame that cannot be parsed yet. */
    private ByteBuf stub;
    /** The reply to a large request in pieces, held until the missing bytes have arrived. */
    private final List<ByteBuf> held = new ArrayList<>();
    private int missing;
    /** Small replies that could not be made in place. */
    private ByteBuf packed;

    Echo(FileChannel file) {
        this.file = file;
    }

    @Override
    public void channelRead(ChannelHandlerContext context, Object message) {
        ByteBuf in = (ByteBuf) message;
        try {
            if (stub != null) {
                ByteBuf joined = stub.writeBytes(in);
                stub = null;
                in.release();
                in = joined;
            }
            if (missing > 0) {
                takeBody(context, in);
            }
            answerFrames(context, in);
            if (in.isReadable()) {
                stub = context.alloc().directBuffer(in.readableBytes()).writeBytes(in);
            }
        } finally {
            in.release();
        }
    }

    private void answerFrames(ChannelHandlerContext context, ByteBuf in) {
        // What lies between the reader index and this has been turned round.
        int at = in.readerIndex();
        for (int arrived; (arrived = in.writerIndex() - at) >= Header.PREFIX; ) {
            int size = in.getInt(at) + 4;
            int formatAndLength = in.getInt(at + 4);
            int head = Header.PREFIX + (formatAndLength & 0xffffff);
            Header.require(head <= size && size <= MAX_FRAME, "bad frame length");
            if (arrived < (size <= SMALL ? size : head)) {
                break;
            }
            header.parse(in, at, formatAndLength);
            boolean turned = header.code == ECHO && header.turnRound(in, at);
            if (turned && arrived >= size) {
                at += size;
                continue;
            }

            writeUpTo(context, in, at);
            if (turned) {
                missing = size;
                takeBody(context, in);
            } else {
                answerApart(context, in.skipBytes(head), size - head, size <= SMALL);
            }
            at = in.readerIndex();
        }
        writeUpTo(context, in, at);
    }

    private void answerApart(ChannelHandlerContext context, ByteBuf in, int body, boolean small) {
        if (header.code == READ_FILE && small) {
            int length = Integer.parseInt(in.readCharSequence(body, StandardCharsets.US_ASCII).toString());
            write(context, header.writeReply(context.alloc().directBuffer(), length));
            write(context, new SharedRegion(file, length));
            return;
        }
        if ((header.code == WAIT || header.code == POOL) && small) {
            ByteBuf reply = header.writeReply(Unpooled.buffer(body + 32), body).writeBytes(in, body);
            Runnable send = () -> sendLate(context, reply);
            if (header.code == WAIT) {
                context.executor().schedule(send, 1, TimeUnit.MILLISECONDS);
            } else {
                WORKERS.execute(() -> context.executor().execute(send));
            }
            return;
        }
        Header.require(header.code == ECHO || header.code == Header.FIELDS, "unknown request code");
        if (small) {
            if (packed == null) {
                packed = context.alloc().directBuffer(in.readableBytes() + 128);
            }
            header.writeReply(packed, body).writeBytes(in, body);
        } else {
            held.add(header.writeReply(context.alloc().directBuffer(), body));
            missing = body;
            takeBody(context, in);
        }
    }

    /** Replies that become ready together share a buffer and a flush. */
    private void sendLate(ChannelHandlerContext context, ByteBuf reply) {
        if (packed == null) {
            packed = context.alloc().directBuffer(16 << 10);
            context.executor().execute(() -> channelReadComplete(context));
        }
        packed.writeBytes(reply);
        reply.release();
    }

    private void takeBody(ChannelHandlerContext context, ByteBuf in) {
        int taken = Math.min(missing, in.readableBytes());
        held.add(in.readRetainedSlice(taken));
        missing -= taken;
        if (missing == 0) {
            held.forEach(piece -> write(context, piece));
            held.clear();
        }
    }

    private static void writeUpTo(ChannelHandlerContext context, ByteBuf in, int end) {
        if (end > in.readerIndex()) {
            write(context, in.readRetainedSlice(end - in.readerIndex()));
        }
    }

    private static void write(ChannelHandlerContext context, Object bytes) {
        context.write(bytes, context.voidPromise());
    }

    @Override
    public void channelReadComplete(ChannelHandlerContext context) {
        if (packed != null) {
            write(context, packed);
            packed = null;
        }
        context.flush();
    }

    @Override
    public void channelInactive(ChannelHandlerContext context) {
        held.forEach(ByteBuf::release);
        if (stub != null) {
            stub.release();
        }
    }

    @Override
    public void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
        System.err.println(cause);
        context.close();
    }
}
