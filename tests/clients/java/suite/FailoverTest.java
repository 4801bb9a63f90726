package suite;

import static fixture.Expect.PATIENCE_MS;
import static fixture.Expect.QUIET_MS;
import static fixture.Expect.body;
import static fixture.Expect.eventually;
import static fixture.Expect.next;
import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesNothing;
import static fixture.Expect.receivesOnly;
import static javax.jms.Session.AUTO_ACKNOWLEDGE;
import static javax.jms.Session.SESSION_TRANSACTED;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import fixture.BrokerTest;
import fixture.Client;
import fixture.Relay;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.FutureTask;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import javax.jms.IllegalStateException;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.TemporaryQueue;
import javax.jms.TransactionRolledBackException;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** With a failover URL, a broken link or a crash costs no message and shows no duplicate. */
class FailoverTest extends BrokerTest {
    private static final int CRASHES = 4;

    @Test
    void crashesUnderLoadLoseAndRepeatNothing() throws Exception {
        useOwnBroker();
        Client subscriber = connect(factoryFor(failover(broker().url())), clientId);
        BlockingQueue<Message> published = listen(subscriber.durable(topic, "audit"));
        BlockingQueue<Message> queued = listen(subscriber.in(AUTO_ACKNOWLEDGE).consumer(queue));
        Client publisher = connect(factoryFor(failover(broker().url())), null);
        Load load = new Load(body -> {
            publisher.send(topic, body);
            publisher.send(queue, body);
        });

        Random random = new Random(1);
        for (int crash = 0; crash < CRASHES; crash++) {
            load.awaitFurther(50 + random.nextInt(200));
            broker().crashAndRestart();
        }
        load.awaitFurther(50);

        for (String body : numbers(1, load.finish())) {
            assertEquals(body, body(next(published)));
            assertEquals(body, body(next(queued)));
        }
        assertNull(published.poll(QUIET_MS, TimeUnit.MILLISECONDS));
        assertNull(queued.poll());
    }

    @Test
    void offlineDurableHoldsEachMessageOnceAfterCrashesUnderLoad() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        Client publisher = connect(factoryFor(failover(broker().url())), null);
        Load load = new Load(body -> publisher.send(topic, body));

        Random random = new Random(2);
        for (int crash = 0; crash < CRASHES; crash++) {
            load.awaitFurther(50 + random.nextInt(200));
            broker().crashAndRestart();
        }

        // No failover here, so that no client-side audit can hide a message stored twice.
        List<String> confirmed = numbers(1, load.finish());
        receivesOnly(connectAs(clientId).durable(topic, "audit"), confirmed);
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void sendWhoseConfirmationWasLostIsStoredOnce(boolean crash) throws Exception {
        useOwnBroker();
        register(topic, "audit");
        MessageConsumer witness = connect().consumer(topic);
        Relay relay = relay();
        Client publisher = connect(factoryFor(failover(relay.url())), null);
        relay.silenceBroker();
        FutureTask<Void> send = inBackground(() -> publisher.send(topic, "once", "end"));
        receives(witness, "once");
        if (crash) {
            broker().crashAndRestart();
        }
        relay.dropClients();
        send.get(PATIENCE_MS, TimeUnit.MILLISECONDS);

        receivesOnly(connectAs(clientId).durable(topic, "audit"), "once", "end");
    }

    @Test
    void repeatAfterALostAcknowledgementIsADeadLetterAndNoDuplicate() throws Exception {
        useOwnBroker();
        connect().send(queue, "handled");
        Relay relay = relay();
        Client client = connect(factoryFor(failover(relay.url())), null);
        MessageConsumer consumer = client.consumer(queue);
        relay.silenceClients();
        receives(consumer, "handled");
        relay.dropClients();
        client.send(queue, "next");
        receivesOnly(consumer, "next");
        client.close();

        receivesNothing(connect().consumer(queue));
        receivesOnly(connect().consumer(new ActiveMQQueue("ActiveMQ.DLQ")), "handled");
    }

    @Test
    void reconnectionDisplacesTheSocketThatStillLooksAlive() throws Exception {
        Relay relay = relay();
        Client client = connect(factoryFor(failover(relay.url())), clientId);
        MessageConsumer consumer = client.durable(topic, "audit");
        relay.silenceClients();
        relay.dropClients();
        connect().send(topic, "after");

        receivesOnly(consumer, "after");
    }

    @Test
    void openTransactionIsReplayedAndCommitsOnce() throws Exception {
        useOwnBroker();
        Client client = connect(factoryFor(failover(broker().url())), null).in(SESSION_TRANSACTED);
        client.send(queue, "1", "2");
        client.roundTrip();
        broker().crashAndRestart();
        client.send(queue, "3");
        client.roundTrip();
        client.session().commit();

        receivesOnly(connect().consumer(queue), numbers(1, 3));
    }

    /** The client hides the broker's second delivery, and hands out its own first copy again. */
    @Test
    void retryAfterTheForcedRollbackConsumesTheMessage() throws Exception {
        useOwnBroker();
        connect().send(queue, "work");
        Client client = connect(factoryFor(failover(broker().url())), null).in(SESSION_TRANSACTED);
        MessageConsumer consumer = client.consumer(queue);
        receives(consumer, "work");
        broker().crashAndRestart();
        client.roundTrip();
        receivesNothing(consumer);

        assertThrows(TransactionRolledBackException.class, client.session()::commit);
        receives(consumer, "work");
        client.session().commit();
        client.close();
        receivesNothing(connect().consumer(queue));
    }

    @Test
    void transactedWorkerMovesEachMessageOnceThroughCrashes() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        connect().sendBatch(topic, numbers(1, 600));
        ActiveMQConnectionFactory factory = factoryFor(failover(broker().url()));
        factory.getRedeliveryPolicy().setInitialRedeliveryDelay(0);
        factory.getRedeliveryPolicy().setRedeliveryDelay(0);
        Client worker = connect(factory, clientId).in(SESSION_TRANSACTED);
        MessageConsumer source = worker.durable(topic, "audit");
        Client watcher = connect(factoryFor(failover(broker().url())), null);
        BlockingQueue<Message> moved = listen(watcher.consumer(queue));
        FutureTask<Void> work = inBackground(() -> {
            // Ends when the connection is closed.
            for (Message message = source.receive(); message != null; message = source.receive()) {
                try {
                    worker.send(queue, body(message));
                    worker.session().commit();
                } catch (IllegalStateException | TransactionRolledBackException interrupted) {
                    // The client gave the transaction up. Unless it had committed, it comes again.
                    worker.session().rollback();
                }
            }
        });

        for (int number = 1; number <= 600; number++) {
            eventually("message " + number + " is moved", () -> !moved.isEmpty() || work.isDone());
            if (work.isDone()) {
                work.get();
            }
            assertEquals(String.valueOf(number), body(next(moved)));
            if (number % 130 == 0) {
                broker().crashAndRestart();
            }
        }
        assertNull(moved.poll(QUIET_MS, TimeUnit.MILLISECONDS));
    }

    @Test
    void consumerThatWasBusyCarriesOn() throws Exception {
        useOwnBroker();
        connect().sendBatch(queue, numbers(1, 50));
        ActiveMQConnectionFactory factory = factoryFor(failover(broker().url()));
        factory.getPrefetchPolicy().setAll(5);
        Client client = connect(factory, null);
        MessageConsumer consumer = client.consumer(queue);
        receives(consumer, numbers(1, 10));
        broker().stopAndRestart();

        receivesOnly(consumer, numbers(11, 50));
    }

    @Test
    void temporaryQueueAndWaitingPullAreRestored() throws Exception {
        useOwnBroker();
        ActiveMQConnectionFactory factory = factoryFor(failover(broker().url()));
        factory.getPrefetchPolicy().setAll(0);
        Client client = connect(factory, null);
        TemporaryQueue temporary = client.session().createTemporaryQueue();
        MessageConsumer consumer = client.consumer(temporary);
        FutureTask<Message> pull = new FutureTask<>(consumer::receive);
        Thread puller = new Thread(pull);
        puller.start();
        // The client never sends a pull that begins while the link is down.
        eventually("the pull has been sent", () -> Arrays.stream(puller.getStackTrace())
            .anyMatch(frame -> frame.getMethodName().equals("dequeue")));
        broker().crashAndRestart();
        client.in(AUTO_ACKNOWLEDGE).send(temporary, "after");

        assertEquals("after", body(pull.get(PATIENCE_MS, TimeUnit.MILLISECONDS)));
    }

    private static BlockingQueue<Message> listen(MessageConsumer consumer) throws JMSException {
        BlockingQueue<Message> messages = new LinkedBlockingQueue<>();
        consumer.setMessageListener(messages::add);
        return messages;
    }

    private static FutureTask<Void> inBackground(Work work) {
        FutureTask<Void> task = new FutureTask<>(() -> {
            work.run();
            return null;
        });
        new Thread(task).start();
        return task;
    }

    private interface Work {
        void run() throws JMSException;
    }

    private interface Sender {
        void send(String body) throws JMSException;
    }

    /** Sends 1, 2, 3 and so on, as fast as they are confirmed. */
    private static final class Load {
        private final AtomicInteger confirmed = new AtomicInteger();
        private final FutureTask<Void> sending;
        private volatile boolean finishing;

        Load(Sender sender) {
            sending = inBackground(() -> {
                while (!finishing) {
                    sender.send(String.valueOf(confirmed.get() + 1));
                    confirmed.incrementAndGet();
                }
            });
        }

        void awaitFurther(int count) throws Exception {
            int goal = confirmed.get() + count;
            eventually("more are confirmed", () -> confirmed.get() >= goal || sending.isDone());
        }

        /** Returns how many were confirmed, or throws what a send threw. */
        int finish() throws Exception {
            finishing = true;
            sending.get(PATIENCE_MS, TimeUnit.MILLISECONDS);
            return confirmed.get();
        }
    }
}
