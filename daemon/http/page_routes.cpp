#include "http/page_routes.hpp"

#include <boost/algorithm/string/split.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "os/quantity.hpp"
#include "page/page_data.hpp"
#include "page/page_files.hpp"

namespace gpulog {
namespace {

namespace json = boost::json;

constexpr const char* kJson = "application/json";

constexpr std::size_t kMostPlots = 64;

Response no_such_run() { return {.status = 404, .body = "no such run\n"}; }

/// The query is the run's id.
Response detail_response(const Digests& digests, const Audience& audience, std::string_view query) {
  json::object detail;
  const bool is_there = digests.look_at(std::string{query}, std::bind_front(&Audience::sees, audience),
                                        [&detail](const Digest& digest) { detail = detail_of(digest); });
  return is_there ? Response{200, kJson, json::serialize(detail)} : no_such_run();
}

/// The query is the run's id and those of some fields, with commas between.
Response plots_response(const Digests& digests, const Audience& audience, std::string_view query,
                        std::string_view daemon) {
  std::vector<std::string> ids;
  boost::split(ids, query, [](char c) { return c == ','; });
  if (ids.size() > 1 + kMostPlots) return {.status = 400, .body = "too many plots at once\n"};
  std::deque<Digest::Field> fields;
  const bool is_there =
      digests.look_at(ids.front(), std::bind_front(&Audience::sees, audience), [&](const Digest& digest) {
        for (const std::string& id : std::span{ids}.subspan(1)) {
          if (const Digest::Field* field = digest.find(whole_number_in<u64>(id).value_or(0))) fields.push_back(*field);
        }
      });
  return is_there ? Response{200, kJson, plots_of(fields, daemon)} : no_such_run();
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
        [&](u32 uid) { return audience.sees(uid); },
        [&](const Digest& digest, u32 uid) { rows.push_back(row_of(digest, audience.may_tail(uid))); });
    const std::size_t hidden = pipeline.series.count_jobs([&](u32 uid) { return !audience.sees(uid); });
    return Response{200, kJson, json::serialize(json::object{{"daemon", started}, {"hidden", hidden}, {"runs", rows}})};
  }};
  routes["/page/detail"] = {std::bind_front(detail_response, std::cref(pipeline.digests))};
  routes["/page/plots"] = {[&pipeline, started](const Audience& audience, std::string_view query) {
    return plots_response(pipeline.digests, audience, query, started);
  }};
  return routes;
}

}  // namespace gpulog
