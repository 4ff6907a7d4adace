// A process around the Serf library with its LAN timers scaled, which Serf's agent cannot do.
//
// Usage: member ADDRESS SEED SCALE
package main

import (
	"log"
	"net/netip"
	"os"
	"strconv"
	"time"

	"github.com/hashicorp/serf/serf"
)

func main() {
	address, seed := netip.MustParseAddrPort(os.Args[1]), os.Args[2]
	scale, err := strconv.ParseFloat(os.Args[3], 64)
	check(err)

	config := serf.DefaultConfig()
	config.NodeName = address.String()
	lan := config.MemberlistConfig
	lan.BindAddr, lan.BindPort = address.Addr().String(), int(address.Port())
	for _, timer := range []*time.Duration{&lan.ProbeInterval, &lan.ProbeTimeout, &lan.GossipInterval} {
		*timer = time.Duration(float64(*timer) * scale)
	}
	member, err := serf.Create(config)
	check(err)
	if seed != address.String() {
		_, err = member.Join([]string{seed}, true)
		check(err)
	}
	// Serf logs each join and failure by itself.
	<-member.ShutdownCh()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
