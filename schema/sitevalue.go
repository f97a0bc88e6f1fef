package schema

import "github.com/zclconf/go-cty/cty"

// ValueAt is the subject as a policy sees it: Value, with the name of its site.
func (s Subject) ValueAt(site string) cty.Value {
	value := s.Value()
	if value.IsNull() {
		return value
	}
	attributes := value.AsValueMap()
	attributes[kindSite] = cty.StringVal(site)
	return cty.ObjectVal(attributes)
}
