package schema

import (
	"fmt"

	"github.com/hashicorp/hcl/v2"
)

// lockIf takes a locked attribute. Its value is literal, so that no variable can open the lock.
func (l *loader) lockIf(attribute *hcl.Attribute) {
	var locked bool
	if attribute != nil && len(attribute.Expr.Variables()) > 0 {
		l.Fail(attribute.Expr.Range().Ptr(), "Invalid locked", "It must be true or false as written, so that nothing from outside can change it.")
	} else if decodeValue(l.literals(), attribute, &locked); locked && l.config.LockedAt == nil {
		l.config.LockedAt = &attribute.Range
	}
}

var lockSchema = &hcl.BodySchema{Attributes: []hcl.AttributeSchema{{Name: "locked"}}}

// takeLocks reads the project blocks' locks. A machine's block has nothing else.
func (l *loader) takeLocks(projects hcl.Blocks) {
	for _, block := range projects {
		content, _, _ := block.Body.PartialContent(lockSchema) // decoding it reports its mistakes
		if l.machine {
			content = l.content(block.Body, lockSchema)
		}
		l.lockIf(content.Attributes["locked"])
	}
}

// enforceLock refuses what would give a locked configuration rules from outside.
func (l *loader) enforceLock() {
	at := l.config.LockedAt
	if at == nil {
		return
	}
	where := fmt.Sprintf("%s line %d", at.Filename, at.Start.Line)
	if run := l.options.Run; run != nil && run.Learn {
		l.Fail(nil, "The rules are locked", "%s locks them, so nothing can be learnt. Unlock them first.", where)
	} else if run != nil && len(run.Read)+len(run.Write)+len(run.Allow)+len(run.Env)+len(run.Set)+len(run.Image) > 0 {
		l.Fail(nil, "The rules are locked", "%s locks them, so no flag or program can add any. Change the configuration instead.", where)
	}
	for _, v := range l.variables {
		if v.given != nil && !v.given.inside && len(v.validations) == 0 {
			l.Fail(&v.at, "The rules are locked", "%s locks them, so %s cannot set var.%s unless that has a validation block.", where, v.given.source, v.name)
		}
	}
}

// LockOf returns where a configuration is locked, or nil. It evaluates nothing, and takes what it can read of one with mistakes.
func LockOf(location Location, policyDirs []string) *hcl.Range {
	config := &Config{Anchors: AnchorsAt(location.Dir), Sources: Sources{}}
	l := newLoader(config, Options{ProjectOnly: true, PolicyDirs: policyDirs}, newEvaluator(config.Anchors, &Report{}))
	l.read(location.Files)
	return config.LockedAt
}
