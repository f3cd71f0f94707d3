/*
 * A DPDK poll loop that sends each packet back, with a region around each burst. docs/leases.md goes with
 * it.
 *
 *     cc -O2 -g dpdk-loop.c $(pkg-config --cflags --libs libdpdk pmud) -o dpdk-loop
 *     pmuctl explain -- ./dpdk-loop -l 1 --no-huge --no-pci --vdev net_null0 -- [SECONDS]
 *
 * With -DWITH_SCOPE each burst is a scope too, and `explain` names the code of the slow ones.
 */
#include <err.h>
#include <pmud.h>
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <stdlib.h>

#define PORT 0
#define MAX_BURST 32
#define DESCRIPTORS 512
#define FLOWS (1 << 20)

static volatile uint32_t flows[FLOWS];

static void start_port(void)
{
        struct rte_mempool *pool =
                rte_pktmbuf_pool_create("packets", 2047, 128, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);

        if (!pool || rte_eth_dev_configure(PORT, 1, 1, &(struct rte_eth_conf){ 0 }) < 0 ||
            rte_eth_rx_queue_setup(PORT, 0, DESCRIPTORS, SOCKET_ID_ANY, NULL, pool) < 0 ||
            rte_eth_tx_queue_setup(PORT, 0, DESCRIPTORS, SOCKET_ID_ANY, NULL) < 0 ||
            rte_eth_dev_start(PORT) < 0)
                errx(1, "cannot start port %d; give a device, such as --vdev net_null0", PORT);
}

static void age_flows(void)
{
        for (unsigned i = 0; i < FLOWS; i++)
                flows[i] /= 2;
}

static void forward(struct rte_mbuf **packets, uint16_t count)
{
        static unsigned bursts;

#ifdef WITH_SCOPE
        PMUD_SCOPE("forward");
#endif
        for (unsigned i = 0; i < count; i++)
                flows[packets[i]->hash.rss % FLOWS] += packets[i]->pkt_len;
        /* The jitter: one burst in 20,000 pays for ageing the whole table. */
        if (++bursts % 20000 == 0)
                age_flows();

        uint16_t sent = rte_eth_tx_burst(PORT, 0, packets, count);
        rte_pktmbuf_free_bulk(packets + sent, count - sent);
}

int main(int argc, char **argv)
{
        struct pmud_options options = { .size = sizeof(options), .flags = PMUD_REQUIRE_INLINE };
        int used = rte_eal_init(argc, argv); /* it pins this thread */
        struct pmud_region *burst;
        struct pmud_lease *lease;
        struct pmud_error error;

        if (used < 0)
                errx(2, "usage: dpdk-loop EAL-OPTION... [-- SECONDS]");
        start_port();
        /* A lease belongs to its thread, so each polling core opens its own. */
        if (pmud_lease_open(&lease, "auto", &options, &error) < 0 ||
            pmud_region_open(&burst, lease, "burst", &error) < 0)
                errx(1, "%s", error.message);

        uint64_t seconds = used + 1 < argc ? strtoul(argv[used + 1], NULL, 10) : 2;
        for (uint64_t end = pmud_ticks() + seconds * pmud_ticks_hz(); pmud_ticks() < end;) {
                struct rte_mbuf *packets[MAX_BURST];
                uint16_t count = rte_eth_rx_burst(PORT, 0, packets, MAX_BURST);

                if (count == 0)
                        continue; /* an empty poll is no span, and pays nothing */
                pmud_region_begin(burst);
                forward(packets, count);
                pmud_region_end(burst);
        }
        pmud_lease_close(lease);
        return rte_eal_cleanup() < 0;
}
