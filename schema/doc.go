// Package schema is the language: it turns HCL into typed, canonical specs.
// It imports no other part of Sandform but the plumbing in internal/.
//
// What a spec's field means is declared once, in its tags. The json tag names
// it, the doc tag describes it, and the sf tag holds any of:
//
//	inplace    a change needs no new object (otherwise it replaces)
//	recorded   no runtime stores it, so only the record does; implies inplace
//	grant      more of it widens access, less narrows it
//	guard      more of it narrows access, less widens it
//	bound      like grant, but zero means no bound at all
//	neutral    it has no bearing on access (otherwise any change widens)
//	by=NAME    its values cover one another, as that entry of meaningNamed says
//	strict=A|B these values narrow access, alike, and the others widen it
//	computed   Sandform fills it in; a configuration cannot set it
//	required   a configuration must set it
//	set        a list whose order and repeats mean nothing
//	label      the block's label
//	sensitive  never shown
//	long       shown as a digest, unless it is one short line
//	ref=KIND   takes a reference to a resource of that kind
package schema
