package mhs;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedInputStream;
import java.io.ByteArrayOutputStream;
import java.io.Closeable;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.math.BigDecimal;
import java.net.ConnectException;
import java.net.Socket;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** A session with an mhs server, for one thread. docs/protocol.md explains each command. */
public final class MhsClient implements Closeable {
    /** The server answered {@code -Error-}. The message is its reason. */
    public static final class MhsException extends IOException {
        private static final long serialVersionUID = 1;

        MhsException(String reason) {
            super(reason);
        }
    }

    public enum Mode { ONE, ALL }

    private static final String OK = "-Ok-";
    private static final String ERROR = "-Error-";

    private final Socket socket;
    private final InputStream in;

    public MhsClient(String host, int userPort) throws IOException { this(host, userPort, null); }

    /** Asks the user port for an instance, and connects to it. The token may be null. */
    public MhsClient(String host, int userPort, String token) throws IOException {
        String auth = token == null ? "" : "auth: " + word(token);
        String port;
        try (Socket scheduler = open(host, userPort)) {
            scheduler.getOutputStream().write((auth + "\n").getBytes(UTF_8));
            port = readLine(scheduler.getInputStream());
        }
        if (!port.matches("\\d{1,5}")) {
            throw new IOException(host + ":" + userPort + " named no instance: " + port);
        }
        socket = open(host, Integer.parseInt(port));
        try {
            socket.setTcpNoDelay(true);
            in = new BufferedInputStream(socket.getInputStream());
            reply();
            if (token != null) {
                ask(auth);
            }
        } catch (IOException e) {
            socket.close();
            throw e;
        }
    }

    public void mode(Mode mode) throws IOException {
        ask(mode == Mode.ONE ? "mode: one" : "mode: all");
    }

    public void get(String url) throws IOException { get(url, Duration.ZERO); }

    /** Starts a fetch. A timeout of zero is none. */
    public void get(String url, Duration timeout) throws IOException {
        post(url, timeout, Map.of());
    }

    /** Sends the fields as a form. Without any, this is {@code get}. */
    public void post(String url, Duration timeout, Map<String, String> fields) throws IOException {
        String request = "get: " + word(url) + " " + seconds(timeout);
        for (Map.Entry<String, String> field : fields.entrySet()) {
            check(!field.getKey().contains("="), "a field's name can't contain =");
            request += " +\n" + text(field.getKey() + "=" + field.getValue());
        }
        ask(request);
    }

    public void authGet(String url, Duration timeout, String login, String password)
            throws IOException {
        ask(String.join(" ", "authget:", word(url), seconds(timeout), word(login), text(password)));
    }

    public String status(String url) throws IOException { return value("status: " + word(url)); }

    /** Names and values. Those of a repeated name are joined by commas. */
    public Map<String, String> info(String url) throws IOException {
        Map<String, String> info = new LinkedHashMap<>();
        for (String line : ask("info: " + word(url))) {
            String[] pair = line.split(": ?", 2);
            info.merge(pair[0], pair[1], (before, next) -> before + ", " + next);
        }
        return info;
    }

    /** The page as UTF-8 text. {@link #raw} has the exact bytes. */
    public String show(String url) throws IOException {
        List<String> lines = ask("show: " + word(url));
        return lines.isEmpty() ? "" : String.join("\n", lines) + "\n";
    }

    public byte[] raw(String url) throws IOException {
        send("raw: " + word(url));
        String first = readLine(in);
        if (!first.matches("\\d+")) {
            readLine(in);
            throw new MhsException(first);
        }
        byte[] body = in.readNBytes(Integer.parseInt(first));
        reply();
        return body;
    }

    public void kill(String url) throws IOException { ask("kill: " + word(url)); }

    /** Each page's status by its URL, in order of request. */
    public Map<String, String> shortInfo() throws IOException {
        Map<String, String> statuses = new LinkedHashMap<>();
        for (String line : ask("shortinfo")) {
            String[] pair = line.split(" ", 2);
            statuses.put(pair[0], pair[1]);
        }
        return statuses;
    }

    public List<String> stack() throws IOException { return ask("stack"); }

    public List<String> expected() throws IOException { return ask("expected"); }

    public long stackSize() throws IOException { return number("stacksize"); }

    public long available() throws IOException { return number("available"); }

    public long more() throws IOException { return number("more"); }

    public Optional<String> success() throws IOException { return winner("success"); }

    /** Waits for a received page, until none can come any more. */
    public Optional<String> waitSuccess() throws IOException { return winner("waitsuccess"); }

    /** The same, for at most that long. A timeout of zero is none. */
    public Optional<String> waitSuccess(Duration timeout) throws IOException {
        return winner("waitsuccess " + seconds(timeout));
    }

    public long accessRate(String url) throws IOException {
        return number("accessrate: " + word(url));
    }

    public String accessTrend(String url) throws IOException {
        return value("accesstrend: " + word(url));
    }

    public long poud(String url) throws IOException { return number("poud: " + word(url)); }

    public long size(String url) throws IOException { return number("size: " + word(url)); }

    public List<String> help() throws IOException { return ask("help"); }

    public List<String> help(String command) throws IOException {
        return ask("help " + word(command));
    }

    public List<String> version() throws IOException { return ask("version"); }

    /** Ends the session politely. */
    public void bye() throws IOException {
        try (socket) {
            ask("bye");
        }
    }

    /** Ends the session. The server cancels and frees its pages. */
    @Override
    public void close() throws IOException { socket.close(); }

    private Optional<String> winner(String request) throws IOException {
        return Optional.of(value(request)).filter(url -> !url.equals("no"));
    }

    private long number(String request) throws IOException {
        return Long.parseLong(value(request));
    }

    private String value(String request) throws IOException { return ask(request).get(0); }

    private List<String> ask(String request) throws IOException {
        send(request);
        return reply();
    }

    private void send(String request) throws IOException {
        check(!request.endsWith(" +"), "a request can't end in a space and +");
        socket.getOutputStream().write((request + "\n").getBytes(UTF_8));
    }

    private List<String> reply() throws IOException {
        List<String> lines = new ArrayList<>();
        for (String line = readLine(in); !line.equals(OK); line = readLine(in)) {
            if (line.equals(ERROR)) {
                throw new MhsException(lines.isEmpty() ? value("why") : lines.get(0));
            }
            lines.add(line);
        }
        return lines;
    }

    private static Socket open(String host, int port) throws IOException {
        try {
            return new Socket(host, port);
        } catch (ConnectException e) {
            throw new ConnectException("no mhs server at " + host + ":" + port
                    + " (" + e.getMessage() + "); start one with mhs-server");
        }
    }

    private static String readLine(InputStream in) throws IOException {
        ByteArrayOutputStream line = new ByteArrayOutputStream();
        for (int next = in.read(); next != '\n'; next = in.read()) {
            if (next < 0) {
                throw new EOFException("the mhs server closed the connection");
            }
            line.write(next);
        }
        return line.toString(UTF_8);
    }

    private static String seconds(Duration time) {
        BigDecimal whole = BigDecimal.valueOf(time.getSeconds());
        return whole.add(BigDecimal.valueOf(time.getNano(), 9)).toPlainString();
    }

    // The checks below keep an argument from being read as a further argument or command.

    private static String word(String word) {
        check(word.matches("\\S+"), "a URL or login must be one word; write a space as %20");
        return word;
    }

    private static String text(String text) {
        check(text.indexOf('\n') < 0 && text.indexOf('\r') < 0, "an argument has a line break");
        return text;
    }

    private static void check(boolean condition, String problem) {
        if (!condition) {
            throw new IllegalArgumentException(problem);
        }
    }
}
