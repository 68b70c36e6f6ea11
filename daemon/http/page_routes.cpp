#include "http/page_routes.hpp"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "page/page_data.hpp"
#include "page/page_files.hpp"

namespace gpulog {
namespace {

namespace json = boost::json;

constexpr const char* kJson = "application/json";

/// The query starts with the run's id, and ends or has a comma there.
Route about_one_run(const Digests& digests,
                    std::function<std::string(const Digest&, std::string_view query)> describe) {
  return {[&digests, describe = std::move(describe)](const Audience& audience, std::string_view query) {
    Response response{.status = 404, .body = "no such run\n"};
    digests.visit(
        [&](u32 uid, const std::string& id) { return audience.sees(uid) && id == query.substr(0, query.find(',')); },
        [&](const Digest& digest, u32) { response = {200, kJson, describe(digest, query)}; });
    return response;
  }};
}

}  // namespace

std::map<std::string, Route> page_routes(const Pipeline& pipeline) {
  std::map<std::string, Route> routes;
  for (const PageFile& file : page_files()) {
    routes['/' + std::string{file.name}] = {[&file](const Audience&, std::string_view) {
                                              return Response{200, std::string{file.type} + "; charset=utf-8",
                                                              file.text};
                                            },
                                            false};
  }
  const std::string started = std::to_string(unix_time_ns());
  routes["/page/runs"] = {[&pipeline, started](const Audience& audience, std::string_view) {
    json::array rows;
    pipeline.digests.visit(
        [&](u32 uid, const std::string&) { return audience.sees(uid); },
        [&](const Digest& digest, u32 uid) { rows.push_back(row_of(digest, audience.may_tail(uid))); });
    const std::size_t hidden = pipeline.series.count_jobs([&](u32 uid) { return !audience.sees(uid); });
    return Response{200, kJson, json::serialize(json::object{{"daemon", started}, {"hidden", hidden}, {"runs", rows}})};
  }};
  routes["/page/detail"] =
      about_one_run(pipeline.digests, [](const Digest& digest, std::string_view) { return detail_of(digest); });
  routes["/page/plots"] = about_one_run(pipeline.digests, [started](const Digest& digest, std::string_view query) {
    return plots_of(digest, started,
                    [query](const std::string& id) { return query.find(',' + id) != std::string_view::npos; });
  });
  return routes;
}

}  // namespace gpulog
