package peer;

/** The service that both sides provide and consume. */
public interface Who {
    /** Names the provider that answers. */
    String who();
}
