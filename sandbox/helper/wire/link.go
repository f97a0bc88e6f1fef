package wire

// LinkSocket is where a gateway listens for its sandbox's first process.
// The gateway sends one of the Want bytes, and gets it back with a new socket attached.
const LinkSocket = LinkDir + "/gateway"

// WardenSocket is where a warden listens. The first process sends its mount namespace, and gets a message with each
// folder that was veiled, and then SetUp. CannotSetUp and a reason, then or later, mean that the sandbox must end.
const WardenSocket = LinkDir + "/warden"

// What a gateway can ask for.
const (
	WantTCP       = 't'
	WantUDP       = 'u'
	WantTCP6      = 'T'
	WantUDP6      = 'U'
	WantRoutes    = 'r'
	WantNetfilter = 'n'
)

// EgressSocket is where a sandbox's way out listens. It asks as a gateway does, and
// then sends SetUp, or CannotSetUp and the reason. Neither is answered.
const (
	EgressSocket = LinkDir + "/egress"
	SetUp        = '+'
	CannotSetUp  = '-'
)

// What is inside the container of a way out. With the argument SetRules, its program takes new rules on standard input.
const (
	EgressDir    = "/state"
	EgressRules  = EgressDir + "/config/rules.json"
	EgressSetup  = EgressDir + "/config/setup.json"
	EgressLog    = EgressDir + "/network.json"
	EgressMemory = 512 << 20
	SetRules     = "rules"
)

// A sandbox with a way out sends from these addresses, which no real host has. Any other would do as its name server.
const (
	Source4  = "198.18.0.1"
	Source6  = "fd53:616e:6466::1"
	Resolver = "198.18.0.53"
)

// GatewayAddress is where published traffic comes from and goes to inside a sandbox.
// It is not 127.0.0.1, so what listens on or trusts only that address stays private.
func GatewayAddress() [4]byte { return [4]byte{127, 0, 0, 2} }
