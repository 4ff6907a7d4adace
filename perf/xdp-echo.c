// The floor for perf/xdp.sh: a UDP echo over AF_XDP that does as little as one can. It turns each
// frame round where it lies, which keeps its checksums right, and checks and looks up nothing.
//
//   xdp-echo DEVICE    answers every IPv4 UDP datagram on the device's first queue, until killed
#include <linux/bpf.h>
#include <linux/if_link.h>
#include <linux/if_xdp.h>
#include <net/if.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

// Every ring has room for all chunks, so none can fill.
enum { CHUNKS = 2048, CHUNK_BYTES = 2048, TURN = 64, MAX_TX_SKB_BUDGET = 9 };

struct ring {
    _Atomic uint32_t *produced, *consumed;
    void *entries;
    uint32_t next;
};

static long check(long result, const char *what) {
    if (result < 0) {
        perror(what);
        exit(1);
    }
    return result;
}

static int bpf(enum bpf_cmd command, union bpf_attr *attributes) {
    return check(syscall(SYS_bpf, command, attributes, sizeof *attributes), "bpf");
}

static struct ring open_ring(int xsk, off_t page, const struct xdp_ring_offset *at, size_t entry) {
    size_t bytes = at->desc + CHUNKS * entry;
    char *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, xsk, page);
    check(base == MAP_FAILED ? -1 : 0, "mmap");
    return (struct ring){(void *)(base + at->producer), (void *)(base + at->consumer), base + at->desc, 0};
}

static uint32_t look(_Atomic uint32_t *counter) {
    return atomic_load_explicit(counter, memory_order_acquire);
}

static void show(_Atomic uint32_t *counter, uint32_t value) {
    atomic_store_explicit(counter, value, memory_order_release);
}

static void attach(int xsk, unsigned device) {
    static union bpf_attr create, update, load, link;
    create.map_type = BPF_MAP_TYPE_XSKMAP;
    create.key_size = create.value_size = 4;
    create.max_entries = 1;
    int map = bpf(BPF_MAP_CREATE, &create), queue = 0;
    update.map_fd = map;
    update.key = (uintptr_t)&queue;
    update.value = (uintptr_t)&xsk;
    bpf(BPF_MAP_UPDATE_ELEM, &update);

    // Byte 23 is the protocol of an IPv4 packet. ARP and IPv6 have a part of an address there.
    const struct bpf_insn program[] = {
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, XDP_PASS},
        {BPF_LDX | BPF_MEM | BPF_W, BPF_REG_2, BPF_REG_1, 0, 0},
        {BPF_LDX | BPF_MEM | BPF_W, BPF_REG_3, BPF_REG_1, 4, 0},
        {BPF_ALU64 | BPF_ADD | BPF_K, BPF_REG_2, 0, 0, 42},
        {BPF_JMP | BPF_JGT | BPF_X, BPF_REG_2, BPF_REG_3, 7, 0},
        {BPF_LDX | BPF_MEM | BPF_B, BPF_REG_2, BPF_REG_2, 23 - 42, 0},
        {BPF_JMP | BPF_JNE | BPF_K, BPF_REG_2, 0, 5, 17},
        {BPF_LD | BPF_IMM | BPF_DW, BPF_REG_1, BPF_PSEUDO_MAP_FD, 0, map},
        {0},
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_2, 0, 0, queue},
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_3, 0, 0, XDP_PASS},
        {BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_redirect_map},
        {BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
    };
    load.prog_type = BPF_PROG_TYPE_XDP;
    load.insns = (uintptr_t)program;
    load.insn_cnt = sizeof program / sizeof *program;
    load.license = (uintptr_t) "MIT OR Apache-2.0";
    link.link_create.prog_fd = bpf(BPF_PROG_LOAD, &load);
    link.link_create.target_ifindex = device;
    link.link_create.attach_type = BPF_XDP;
    link.link_create.flags = XDP_FLAGS_DRV_MODE;
    bpf(BPF_LINK_CREATE, &link);
}

// Swaps the two fields of `bytes` each that start at `first`.
static inline void swap(char *first, size_t bytes) {
    char kept[6];
    memcpy(kept, first, bytes);
    memcpy(first, first + bytes, bytes);
    memcpy(first + bytes, kept, bytes);
}

int main(int argc, char **argv) {
    unsigned device = argc == 2 ? if_nametoindex(argv[1]) : 0;
    if (!device) {
        fputs("usage: xdp-echo DEVICE\n", stderr);
        return 2;
    }
    static _Alignas(4096) char chunks[CHUNKS * CHUNK_BYTES];
    int xsk = check(socket(AF_XDP, SOCK_RAW, 0), "socket"), size = CHUNKS;
    static struct xdp_umem_reg area = {.len = sizeof chunks, .chunk_size = CHUNK_BYTES};
    area.addr = (uintptr_t)chunks;
    check(setsockopt(xsk, SOL_XDP, XDP_UMEM_REG, &area, sizeof area), "lock the chunks");
    check(setsockopt(xsk, SOL_XDP, XDP_UMEM_FILL_RING, &size, sizeof size) |
              setsockopt(xsk, SOL_XDP, XDP_RX_RING, &size, sizeof size) |
              setsockopt(xsk, SOL_XDP, XDP_TX_RING, &size, sizeof size) |
              setsockopt(xsk, SOL_XDP, XDP_UMEM_COMPLETION_RING, &size, sizeof size),
          "make the rings");
    // As a node does, where the kernel has it.
    setsockopt(xsk, SOL_XDP, MAX_TX_SKB_BUDGET, &size, sizeof size);
    struct xdp_mmap_offsets at;
    check(getsockopt(xsk, SOL_XDP, XDP_MMAP_OFFSETS, &at, &(socklen_t){sizeof at}), "find the rings");
    struct ring fill = open_ring(xsk, XDP_UMEM_PGOFF_FILL_RING, &at.fr, sizeof(uint64_t));
    struct ring in = open_ring(xsk, XDP_PGOFF_RX_RING, &at.rx, sizeof(struct xdp_desc));
    struct ring out = open_ring(xsk, XDP_PGOFF_TX_RING, &at.tx, sizeof(struct xdp_desc));
    struct ring sent = open_ring(xsk, XDP_UMEM_PGOFF_COMPLETION_RING, &at.cr, sizeof(uint64_t));
    uint64_t *empty = fill.entries, *spent = sent.entries;
    struct xdp_desc *requests = in.entries, *replies = out.entries;
    for (; fill.next < CHUNKS; fill.next++) empty[fill.next] = (uint64_t)fill.next * CHUNK_BYTES;
    show(fill.produced, fill.next);
    struct sockaddr_xdp address = {.sxdp_family = AF_XDP, .sxdp_ifindex = device};
    check(bind(xsk, (struct sockaddr *)&address, sizeof address), "bind");
    attach(xsk, device);
    fputs("listening\n", stderr);

    for (;;) {
        uint32_t waiting = look(in.produced) - in.next;
        if (!waiting) poll(&(struct pollfd){.fd = xsk, .events = POLLIN}, 1, -1);
        for (uint32_t left = waiting < TURN ? waiting : TURN; left; left--) {
            struct xdp_desc frame = requests[in.next++ % CHUNKS];
            swap(chunks + frame.addr, 6);
            swap(chunks + frame.addr + 26, 4);
            swap(chunks + frame.addr + 34, 2);
            replies[out.next++ % CHUNKS] = frame;
        }
        show(in.consumed, in.next);
        show(out.produced, out.next);
        while (look(out.consumed) != out.next) send(xsk, NULL, 0, MSG_DONTWAIT);
        for (uint32_t end = look(sent.produced); sent.next != end;)
            empty[fill.next++ % CHUNKS] = spent[sent.next++ % CHUNKS];
        show(sent.consumed, sent.next);
        show(fill.produced, fill.next);
    }
}
