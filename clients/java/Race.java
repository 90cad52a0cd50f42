import java.io.IOException;
import java.time.Duration;
import java.util.Arrays;
import java.util.Optional;
import mhs.MhsClient;

/** Races mirrors and prints the winner's URL and size. */
public final class Race {
    public static void main(String[] args) {
        if (args.length < 3 || !args[1].matches("\\d{1,5}")) {
            System.err.println("usage: java Race HOST PORT URL...");
            System.exit(2);
        }
        try (MhsClient mhs = new MhsClient(args[0], Integer.parseInt(args[1]))) {
            mhs.mode(MhsClient.Mode.ONE);
            for (String url : Arrays.copyOfRange(args, 2, args.length)) {
                mhs.get(url, Duration.ofSeconds(30));
            }
            Optional<String> winner = mhs.waitSuccess();
            if (winner.isEmpty()) {
                throw new IOException("no mirror has the page");
            }
            System.out.println(winner.get() + " won with " + mhs.size(winner.get()) + " bytes");
        } catch (IOException e) {
            System.err.println(e.getMessage());
            System.exit(1);
        }
    }
}
