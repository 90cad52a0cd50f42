import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.PrintStream;
import java.time.Duration;
import java.util.Base64;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.concurrent.Callable;
import mhs.MhsClient;

/** Uses every command and prints what it sees, for test_clients.py. */
public final class Tour {
    static final PrintStream OUT = new PrintStream(System.out, true, UTF_8);

    static void see(String name, Object value) {
        OUT.print(name + "=" + value + "\0");
    }

    static void refused(String name, Callable<?> call) throws Exception {
        try {
            call.call();
        } catch (MhsClient.MhsException e) {
            see(name, "server: " + e.getMessage());
        } catch (IllegalArgumentException e) {
            see(name, "client");
        }
    }

    public static void main(String[] args) throws Exception {
        String base = args[1], page = base + "/page/\u00e9", binary = base + "/binary";
        String stall = base + "/stall", missing = base + "/status/404", echo = base + "/echo";
        String secret = base + "/basic/ada/two%20words";
        Duration none = Duration.ZERO;
        MhsClient mhs = new MhsClient("127.0.0.1", Integer.parseInt(args[0]), "sesame");
        mhs.mode(MhsClient.Mode.ALL);
        see("nothing", mhs.success().orElse("none"));
        mhs.get(stall);
        see("impatient", mhs.waitSuccess(Duration.ofMillis(10)).orElse("none"));
        mhs.get(page, Duration.ofMillis(20500));
        see("winner", mhs.waitSuccess().get());
        see("success", mhs.success().get());
        mhs.get(binary);
        mhs.get(missing);
        mhs.authGet(secret, none, "ada", "two words");
        Map<String, String> fields = new LinkedHashMap<>();
        fields.put("name", "Zo\u00eb & co");
        fields.put("empty", "");
        fields.put("language", "C++");
        mhs.post(echo, none, fields);
        while (mhs.more() > 1) {
            Thread.sleep(5);
        }
        see("counts", mhs.stackSize() + " " + mhs.available() + " " + mhs.more());
        see("poud", mhs.poud(stall) + " " + mhs.poud(page));
        see("size", mhs.size(stall) + " " + mhs.size(binary));
        see("rate", mhs.accessRate(stall) + " " + mhs.accessTrend(stall));
        mhs.kill(stall);
        see("stack", String.join(" ", mhs.stack()));
        see("expected", String.join(" ", mhs.expected()));
        see("shortinfo", mhs.shortInfo().get(missing));
        see("status", mhs.status(page));
        see("info", mhs.info(page).get("state"));
        see("show", mhs.show(page));
        mhs.show(binary);
        see("raw", Base64.getEncoder().encodeToString(mhs.raw(binary)));
        see("secret", mhs.show(secret));
        see("echo", mhs.show(echo));
        refused("show_error", () -> mhs.show(missing));
        refused("raw_error", () -> mhs.raw(missing));
        refused("get_error", () -> { mhs.get(stall, Duration.ofSeconds(-1)); return null; });
        refused("two_lines", () -> mhs.status("a\nbye"));
        refused("open_end", () -> { mhs.post(echo, none, Map.of("a", "b +")); return null; });
        see("help", mhs.help().size() > mhs.help("get").size());
        see("version", mhs.version().get(0));
        mhs.bye();
    }
}
