package peer;

import io.netty.channel.DefaultFileRegion;
import java.nio.channels.FileChannel;

/** The start of a file that stays open when the region has been sent. */
final class SharedRegion extends DefaultFileRegion {
    SharedRegion(FileChannel file, long length) {
        super(file, 0, length);
    }

    @Override
    protected void deallocate() {}
}
