// Looking into values: members, slices and iteration.
#ifndef BATON_TEXT_JINJA_ACCESS_H_
#define BATON_TEXT_JINJA_ACCESS_H_

#include <cstddef>
#include <string_view>

#include "text/jinja/value.h"

namespace baton::text::jinja {

// `value.name` prefers a method to an entry, and `value[key]` the reverse. What
// is missing is undefined; looking into something undefined throws.
Value GetAttribute(const Value& value, const Value& name);
Value GetItem(const Value& value, const Value& key);

// Any of the three may be none.
Value Slice(const Value& value, const Value& start, const Value& stop,
            const Value& step);

bool IsIterable(const Value& value);
// A string's characters, a mapping's keys, or nothing if undefined.
List Iterate(const Value& value);
// A mapping's entries as tuples.
List Pairs(const Dict& entries);
size_t Length(const Value& value);

}  // namespace baton::text::jinja

#endif  // BATON_TEXT_JINJA_ACCESS_H_
