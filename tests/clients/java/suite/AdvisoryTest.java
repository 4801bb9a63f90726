package suite;

import static fixture.Expect.eventually;
import static fixture.Expect.next;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;

import fixture.BrokerTest;
import fixture.Client;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import javax.jms.MessageConsumer;
import org.apache.activemq.advisory.ConsumerEvent;
import org.apache.activemq.advisory.ConsumerEventSource;
import org.apache.activemq.advisory.ConsumerStoppedEvent;
import org.apache.activemq.advisory.DestinationSource;
import org.junit.jupiter.api.Test;

/** The client's own classes that read advisories. */
class AdvisoryTest extends BrokerTest {
    @Test
    void destinationSourceKnowsWhatWasThereAndWhatComesAndGoes() throws Exception {
        Client client = connect();
        client.send(queue, "before");
        DestinationSource source = connect().connection.getDestinationSource();
        eventually("the queue is known", () -> source.getQueues().contains(queue));
        register(topic, "audit");
        eventually("the topic is known", () -> source.getTopics().contains(topic));
        client.connection.destroyDestination(queue);

        eventually("the queue is gone", () -> !source.getQueues().contains(queue));
    }

    @Test
    void consumerEventSourceCountsConsumers() throws Exception {
        Client client = connect();
        client.consumer(queue);
        BlockingQueue<ConsumerEvent> events = new LinkedBlockingQueue<>();
        ConsumerEventSource source = new ConsumerEventSource(connect().connection, queue);
        source.setConsumerListener(events::add);
        source.start();
        assertEquals(1, next(events).getConsumerCount());
        MessageConsumer second = client.consumer(queue);
        assertEquals(2, next(events).getConsumerCount());
        second.close();

        assertEquals(
            1, assertInstanceOf(ConsumerStoppedEvent.class, next(events)).getConsumerCount());
    }
}
