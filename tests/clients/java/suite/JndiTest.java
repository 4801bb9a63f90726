package suite;

import static fixture.Expect.mentions;
import static fixture.Expect.receives;
import static javax.jms.Session.AUTO_ACKNOWLEDGE;
import static org.junit.jupiter.api.Assertions.assertEquals;

import fixture.Broker;
import fixture.BrokerTest;
import java.nio.file.Files;
import java.util.Hashtable;
import java.util.Map;
import javax.jms.Connection;
import javax.jms.ConnectionFactory;
import javax.jms.Message;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.Topic;
import javax.naming.Context;
import javax.naming.InitialContext;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.junit.jupiter.api.Test;

/** The example of docs/migrating.md: an application that names no class of any vendor. */
class JndiTest extends BrokerTest {
    @Test
    void applicationFindsEverythingByItsOldNames() throws Exception {
        useOwnBroker();
        // All but the port comes from jndi.properties on the class path.
        Context context =
            new InitialContext(new Hashtable<>(Map.of(Context.PROVIDER_URL, broker().url())));
        ConnectionFactory factory = (ConnectionFactory) context.lookup("jms/OrdersFactory");
        Topic orders = (Topic) context.lookup("jms/Orders");
        Queue invoices = (Queue) context.lookup("jms/Invoices");
        assertEquals(broker().url(), ((ActiveMQConnectionFactory) factory).getBrokerURL());

        Connection connection = factory.createConnection();
        closeLater(connection::close);
        Session session = connection.createSession(false, AUTO_ACKNOWLEDGE);
        session.createDurableSubscriber(orders, "audit").close();
        connect().send(new ActiveMQTopic("orders"), "order");
        connection.start();
        Message order = receives(session.createDurableSubscriber(orders, "audit"), "order");
        session.createProducer(invoices).send(order);

        assertEquals("billing", connection.getClientID());
        receives(connect().consumer(new ActiveMQQueue("invoices")), "order");
    }

    @Test
    void docsQuoteTheFileThatIsTested() throws Exception {
        mentions(
            Files.readString(Broker.SOURCES.resolve("../../../docs/migrating.md")),
            Files.readString(Broker.SOURCES.resolve("jndi.properties")));
    }
}
