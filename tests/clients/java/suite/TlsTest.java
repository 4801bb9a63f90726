package suite;

import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesOnly;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import fixture.BrokerTest;
import fixture.Client;
import fixture.RestanteOnly;
import java.io.IOException;
import java.io.InputStream;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.List;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.net.ssl.SSLSocket;
import javax.net.ssl.TrustManagerFactory;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.broker.SslContext;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** The Java client's {@code ssl://} transport. */
@RestanteOnly("the [tls] settings")
class TlsTest extends BrokerTest {
    @TempDir
    private Path directory;

    @BeforeEach
    void configure() throws Exception {
        makeCertificate("broker");
        useOwnBroker("""
            listen = ["ssl://127.0.0.1:0"]

            [tls]
            certificate = "%1$s/broker.crt"
            key = "%1$s/broker.key"
            """.formatted(directory));
    }

    @ParameterizedTest
    @ValueSource(strings = {"TLSv1.2", "TLSv1.3"})
    void smallAndLargeMessagesCross(String version) throws Exception {
        Client client = connect(trusting("broker", version), clientId);
        MessageConsumer consumer = client.durable(topic, "audit");
        List<String> bodies = List.of("small", "large ".repeat(1_000_000), "small again");
        client.send(topic, bodies);

        receivesOnly(consumer, bodies);
        SSLSocket socket = (SSLSocket) client.connection.getTransport().narrow(Socket.class);
        assertEquals(version, socket.getSession().getProtocol());
    }

    @Test
    void backlogLargerThanTheSocketBuffersArrives() throws Exception {
        List<String> bodies = numbers(1, 2000).stream().map(body -> body.repeat(1000)).toList();
        Client client = connect(trusting("broker", "TLS"), null);
        client.sendBatch(queue, bodies);

        receivesOnly(client.consumer(queue), bodies);
    }

    @Test
    void clientsThatFailTheHandshakeHarmNobody() throws Exception {
        Client healthy = connect(trusting("broker", "TLS"), null);
        makeCertificate("stranger");

        JMSException distrust =
            assertThrows(JMSException.class, () -> connect(trusting("stranger", "TLS"), null));
        assertInstanceOf(IOException.class, distrust.getCause());
        assertThrows(JMSException.class, () -> connect());
        healthy.send(queue, "unharmed");
        receives(healthy.consumer(queue), "unharmed");
    }

    private ActiveMQConnectionFactory trusting(String name, String version) throws Exception {
        KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
        store.load(null);
        try (InputStream pem = Files.newInputStream(directory.resolve(name + ".crt"))) {
            store.setCertificateEntry(
                name, CertificateFactory.getInstance("X.509").generateCertificate(pem));
        }
        TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(store);
        SslContext context = new SslContext(null, trust.getTrustManagers(), null);
        context.setProtocol(version);
        // The client takes its TLS settings from the thread that connects.
        SslContext.setCurrentSslContext(context);
        closeLater(() -> SslContext.setCurrentSslContext(null));
        return factoryFor("ssl://127.0.0.1:" + broker().port());
    }

    private void makeCertificate(String name) throws Exception {
        Process openssl = new ProcessBuilder(
            "openssl", "req", "-x509", "-nodes", "-days", "1",
            "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
            "-subj", "/CN=" + name, "-addext", "subjectAltName=IP:127.0.0.1",
            "-keyout", name + ".key", "-out", name + ".crt")
            .directory(directory.toFile())
            .redirectErrorStream(true)
            .start();
        String output = new String(openssl.getInputStream().readAllBytes(), UTF_8);
        assertEquals(0, openssl.waitFor(), output);
    }
}
