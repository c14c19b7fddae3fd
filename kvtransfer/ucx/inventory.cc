#include "kvtransfer/ucx/inventory.h"

#include <uct/api/uct.h>

#include <set>
#include <span>

namespace baton::kvtransfer {
namespace {

void AddTransportsOf(uct_component_h component, std::set<std::string>& names) {
  uct_component_attr_t attributes{
      .field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};
  if (uct_component_query(component, &attributes) != UCS_OK) return;
  std::vector<uct_md_resource_desc_t> domains(attributes.md_resource_count);
  attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
  attributes.md_resources = domains.data();
  uct_md_config_t* config = nullptr;
  if (uct_component_query(component, &attributes) != UCS_OK ||
      uct_md_config_read(component, nullptr, nullptr, &config) != UCS_OK) {
    return;
  }
  for (const uct_md_resource_desc_t& description : domains) {
    uct_md_h domain = nullptr;
    if (uct_md_open(component, description.md_name, config, &domain) != UCS_OK)
      continue;
    uct_tl_resource_desc_t* resources = nullptr;
    unsigned count = 0;
    if (uct_md_query_tl_resources(domain, &resources, &count) == UCS_OK) {
      for (const auto& resource : std::span(resources, count))
        names.insert(resource.tl_name);
      uct_release_tl_resource_list(resources);
    }
    uct_md_close(domain);
  }
  uct_config_release(config);
}

}  // namespace

std::vector<std::string> FindUcxTransports() {
  uct_component_h* components = nullptr;
  unsigned count = 0;
  if (uct_query_components(&components, &count) != UCS_OK) return {};
  std::set<std::string> names;
  for (uct_component_h component : std::span(components, count)) {
    AddTransportsOf(component, names);
  }
  uct_release_component_list(components);
  return {names.begin(), names.end()};
}

}  // namespace baton::kvtransfer
