# sandform plan -json | conftest test -
package main

import rego.v1

deny contains message if {
	some resource in input.resource_changes
	resource.type == "sandbox"
	some rule in resource.change.after.network.allow
	startswith(rule, "*")
	message := sprintf("%s allows %s; name each host", [resource.address, rule])
}

warn contains message if {
	some resource in input.resource_changes
	resource.access == "widens"
	message := sprintf("%s widens access", [resource.address])
}
