package suite;

import static fixture.Expect.next;
import static fixture.Expect.receives;
import static fixture.Expect.receivesNothing;
import static fixture.Expect.receivesOnly;
import static java.nio.charset.StandardCharsets.UTF_8;
import static javax.jms.Session.SESSION_TRANSACTED;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import fixture.BrokerTest;
import fixture.Client;
import fixture.RestanteOnly;
import java.util.Base64;
import java.util.List;
import javax.crypto.SecretKeyFactory;
import javax.crypto.spec.PBEKeySpec;
import javax.jms.JMSSecurityException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import javax.jms.TransactionRolledBackException;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Logins, and rights by destination. */
@RestanteOnly("the [[user]] settings")
class UserTest extends BrokerTest {
    private static final String PASSWORD = "pässword 😀";
    private static final ActiveMQTopic NEWS = new ActiveMQTopic("public.news");
    private static final ActiveMQTopic SECRET = new ActiveMQTopic("secret.plans");
    private static final String CONFIG = """
        [[user]]
        name = "owner"
        password_hash = "%1$s"
        publish = [">"]
        subscribe = [">"]

        [[user]]
        name = "guest"
        password_hash = "%1$s"
        publish = ["public.>", "topic://Consumer.>"]
        subscribe = ["public.*", "queue://Consumer.guest.>", "topic://VirtualTopic.public"]
        """;

    @BeforeEach
    void configure() throws Exception {
        useOwnBroker(CONFIG.formatted(hash(PASSWORD)));
    }

    @ParameterizedTest
    @CsvSource({"owner, wrong", "owner, ''", "owner,", "nobody, " + PASSWORD, ","})
    void wrongLoginIsRefusedAndHoldsNoClientId(String user, String password) throws Exception {
        ActiveMQConnectionFactory factory =
            new ActiveMQConnectionFactory(user, password, broker().url());

        assertThrows(JMSSecurityException.class, () -> connect(factory, clientId));
        assertEquals(clientId, logIn("owner", clientId).connection.getClientID());
    }

    @Test
    void userWorksWithinItsRightsAndARefusalLeavesItConnected() throws Exception {
        Client guest = logIn("guest", clientId);
        MessageConsumer news = guest.durable(NEWS, "audit");
        MessageConsumer secrets = logIn("owner", null).consumer(SECRET);
        Queue secretQueue = new ActiveMQQueue("secret.jobs");

        assertDenied(() -> guest.send(SECRET, "forged"));
        assertDenied(() -> guest.consumer(SECRET));
        assertDenied(() -> guest.durable(SECRET, "audit 2"));
        assertDenied(() -> guest.session().createBrowser(secretQueue).getEnumeration());
        guest.send(NEWS, "allowed");
        receivesOnly(news, "allowed");
        receivesNothing(secrets);
    }

    @ParameterizedTest
    @ValueSource(strings = {">", "*.*", "*.news", "public.>", "public.news,secret.plans"})
    void subscriptionCannotReachFurtherThanTheRight(String pattern) throws Exception {
        Client guest = logIn("guest", clientId);

        assertDenied(() -> guest.consumer(new ActiveMQTopic(pattern)));
        assertDenied(() -> guest.durable(new ActiveMQTopic(pattern), "audit"));
        assertDenied(() -> guest.consumer(new ActiveMQQueue(pattern)));
    }

    @Test
    void compositeSendNeedsTheRightOnEveryMember() throws Exception {
        Client guest = logIn("guest", null);
        MessageConsumer everything = logIn("owner", null).consumer(new ActiveMQTopic("*.*"));

        assertDenied(() -> guest.send(new ActiveMQTopic("public.news,secret.plans"), "forged"));
        assertDenied(() -> guest.send(new ActiveMQTopic("public.news,queue://Consumer.a"), "too"));
        receivesNothing(everything);
    }

    @Test
    void deniedSendInATransactionFailsItsCommit() throws Exception {
        MessageConsumer everything = logIn("owner", null).consumer(new ActiveMQTopic("*.*"));
        Client guest = logIn("guest", null).in(SESSION_TRANSACTED);
        guest.send(NEWS, "half");
        guest.send(SECRET, "forged");

        assertThrows(TransactionRolledBackException.class, () -> guest.session().commit());
        receivesNothing(everything);
    }

    @Test
    void virtualTopicsQueueNeedsTheRightToTheTopic() throws Exception {
        Client guest = logIn("guest", null);
        MessageConsumer allowed =
            guest.consumer(new ActiveMQQueue("Consumer.guest.VirtualTopic.public"));

        assertDenied(() -> guest.consumer(new ActiveMQQueue("Consumer.guest.VirtualTopic.secret")));
        logIn("owner", null).send(new ActiveMQTopic("VirtualTopic.public"), "allowed");
        receivesOnly(allowed, "allowed");
    }

    @Test
    void wildcardPassesOverTheQueuesOfForbiddenVirtualTopics() throws Exception {
        Client owner = logIn("owner", null);
        owner.consumer(new ActiveMQQueue("Consumer.guest.VirtualTopic.old")).close();
        MessageConsumer all = logIn("guest", null).consumer(new ActiveMQQueue("Consumer.guest.>"));
        owner.consumer(new ActiveMQQueue("Consumer.guest.VirtualTopic.new")).close();
        owner.consumer(new ActiveMQQueue("Consumer.guest.VirtualTopic.public")).close();
        for (String name : List.of("old", "new", "public")) {
            owner.send(new ActiveMQTopic("VirtualTopic." + name), name);
        }

        receivesOnly(all, "public");
    }

    @Test
    void clientIdOfAnotherUsersDurableCannotBeTaken() throws Exception {
        try (Client owner = logIn("owner", clientId)) {
            owner.durable(NEWS, "audit").close();
            owner.send(NEWS, "kept");
        }
        broker().crashAndRestart();

        assertDenied(() -> logIn("guest", clientId));
        receivesOnly(logIn("owner", clientId).durable(NEWS, "audit"), "kept");
    }

    @Test
    void requestAndReplyNeedNoRightOnTheTemporary() throws Exception {
        Client owner = logIn("owner", null);
        Client guest = logIn("guest", null);
        MessageConsumer requests = guest.consumer(NEWS);
        Message request = owner.text("request");
        request.setJMSReplyTo(owner.session().createTemporaryQueue());
        owner.send(NEWS, request);

        guest.send(next(requests).getJMSReplyTo(), "reply");
        receives(owner.consumer(request.getJMSReplyTo()), "reply");
    }

    @Test
    void failoverClientLogsInAgainAfterACrash() throws Exception {
        String url = failover(broker().url());
        Client client = connect(new ActiveMQConnectionFactory("guest", PASSWORD, url), clientId);
        MessageConsumer consumer = client.durable(NEWS, "audit");
        broker().crashAndRestart();
        client.send(NEWS, "after");

        receivesOnly(consumer, "after");
    }

    private Client logIn(String user, String id) throws Exception {
        return connect(new ActiveMQConnectionFactory(user, PASSWORD, broker().url()), id);
    }

    private static void assertDenied(Executable request) {
        assertThrows(JMSSecurityException.class, request);
    }

    /** Java's own PBKDF2, with few iterations so that logins are quick. */
    private static String hash(String password) throws Exception {
        byte[] salt = "sixteen bytes...".getBytes(UTF_8);
        byte[] digest = SecretKeyFactory.getInstance("PBKDF2WithHmacSHA256")
            .generateSecret(new PBEKeySpec(password.toCharArray(), salt, 1000, 256))
            .getEncoded();
        Base64.Encoder base64 = Base64.getEncoder().withoutPadding();
        return String.join("$", "", "pbkdf2-sha256", "i=1000",
            base64.encodeToString(salt), base64.encodeToString(digest));
    }
}
